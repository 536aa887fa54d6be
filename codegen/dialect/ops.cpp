// The rules of the operations.
#include <mlir/IR/TypeUtilities.h>

#include "codegen/dialect/signature.h"
#include "codegen/spec/views.h"

namespace tilecast::tile {
namespace {

// An amax is always a tensor<1x1xf32>, so its type is not written.
mlir::ParseResult parseOneNumber(  // NOLINT(readability-identifier-naming): ODS names it.
    mlir::OpAsmParser& parser, const std::optional<mlir::OpAsmParser::UnresolvedOperand>& operand,
    mlir::Type& type) {
  if (operand) type = mlir::RankedTensorType::get({1, 1}, parser.getBuilder().getF32Type());
  return mlir::success();
}
void printOneNumber(auto&&... /*all*/) {}  // NOLINT(readability-identifier-naming)

mlir::LogicalResult verify_activation(auto op) {
  const std::optional<codegen::Activation> activation = activation_named(op.getActivation());
  if (!activation) return op.emitOpError("knows no activation called ") << op.getActivation();
  if (op.getUp() || info(*activation).always_gated == 0) return mlir::success();
  return op.emitOpError("needs `times`, as this activation is always gated");
}

}  // namespace
}  // namespace tilecast::tile

#define GET_OP_CLASSES
#include "codegen/dialect/marks.h"
#include "codegen/dialect/ops.cpp.inc"

namespace tilecast::tile {
namespace {

using mlir::getElementTypeOrSelf;
using mlir::LogicalResult;
using mlir::success;

bool divides(Extents part, Extents whole) {
  return part.rows > 0 && part.columns > 0 && whole.rows % part.rows == 0 &&
         whole.columns % part.columns == 0;
}

LogicalResult verify_in_kernel(mlir::Operation* op) {
  auto kernel = llvm::dyn_cast<mlir::func::FuncOp>(
      llvm::isa<SweepOp>(op->getParentOp()) ? op->getParentOp()->getParentOp() : op->getParentOp());
  if (!kernel || !domain_of(kernel) || (op->getParentOp() != kernel && !schedule_of(kernel))) {
    return op->emitOpError("must be in the body of a function with a tile.domain");
  }
  return success();
}

bool has_i32(mlir::Value value) { return getElementTypeOrSelf(value).isSignlessInteger(32); }

LogicalResult verify_whole_tile(mlir::Operation* op) {
  if (failed(verify_in_kernel(op))) return mlir::failure();
  if (shape_of(op->getResult(0)) == tile_around(op)) return success();
  return op->emitOpError("needs the shape of the tile");
}

LogicalResult verify_access(mlir::Operation* op, ViewType view, mlir::Value value) {
  if (failed(verify_in_kernel(op))) return mlir::failure();
  const bool narrows = view.getElement().isSignlessInteger(64) && has_i32(value);
  if (!narrows && getElementTypeOrSelf(value) != view.getElement()) {
    return op->emitOpError("has elements of ")
           << getElementTypeOrSelf(value) << ", but the view holds " << view.getElement();
  }
  if (!narrows && view.getElement().isInteger(64)) return op->emitOpError("accesses i64 as i32");
  const Extents tile = tile_around(op);
  const Extents per = view.getPer();
  for (const int axis : {row_axis, column_axis}) {
    if (per[axis] != 0 && per[axis] % tile[axis] != 0 && tile[axis] % per[axis] != 0) {
      return op->emitOpError("has blocks of ")
             << per[axis] << ", which straddle tiles of " << tile[axis];
    }
  }
  const Extents shape = covered_shape(view, tile);
  if (shape_of(value) != shape) {
    return op->emitOpError("needs the shape ") << shape.rows << 'x' << shape.columns;
  }
  return success();
}

LogicalResult verify_row_numbers(mlir::Operation* op, mlir::Value numbers) {
  if (shape_of(numbers) == Extents{tile_around(op).rows, 1} && has_i32(numbers)) return success();
  return op->emitOpError("needs an i32 for each row of the tile");
}

LogicalResult verify_indexed(mlir::Operation* op, ViewType view, mlir::Value value,
                             mlir::Value rows) {
  if (failed(verify_access(op, view, value))) return mlir::failure();
  if (view.getPer().rows != 1) return op->emitOpError("needs a view of single rows");
  return verify_row_numbers(op, rows);
}

LogicalResult verify_one_number(mlir::Operation* op, ViewType view) {
  if (view.getElement().isF32() && view.getPer() == Extents{0, 0}) return success();
  return op->emitOpError("needs a view of one f32: <f32, per = [0, 0]>");
}

}  // namespace

Extents tile_around(mlir::Operation* op) {
  auto kernel = op->getParentOfType<mlir::func::FuncOp>();
  Extents tile = domain_of(kernel).getTile();
  if (op->getParentOfType<SweepOp>()) {
    const ScheduleAttr schedule = schedule_of(kernel);
    tile[sweep_axis(schedule)] = std::max<std::int64_t>(schedule.getStrip(), 1);
  }
  return tile;
}

Extents covered_shape(ViewType view, Extents tile) {
  Extents shape{1, 1};
  for (const int axis : {row_axis, column_axis}) {
    const std::int64_t per = view.getPer()[axis];
    if (per != 0 && per < tile[axis]) shape[axis] = tile[axis] / per;
  }
  return shape;
}

LogicalResult LoadOp::verify() { return verify_access(*this, getView().getType(), getResult()); }

LogicalResult LoadColumnOp::verify() {
  if (getView().getType().getPer() != Extents{1, 0}) return emitOpError("needs per = [1, 0]");
  return verify_access(*this, getView().getType(), getResult());
}

LogicalResult GatherOp::verify() {
  return verify_indexed(*this, getView().getType(), getResult(), getRows());
}

LogicalResult ScatterOp::verify() {
  return verify_indexed(*this, getView().getType(), getValue(), getRows());
}

LogicalResult PickOp::verify() {
  if (failed(verify_in_kernel(*this)) || failed(verify_row_numbers(*this, getColumns()))) {
    return mlir::failure();
  }
  const ViewType view = getView().getType();
  const std::int64_t bits = stored_bits(view.getElement());
  if (view.getPer() != Extents{1, 1} || bits < 8 || bits > 32) {
    return emitOpError("needs a view with 8 to 32 bits for each element");
  }
  const bool fits = getType() == getColumns().getType().clone(view.getElement());
  return fits ? success() : emitOpError("gives one of the view's elements for each row");
}

LogicalResult TotalOp::verify() {
  if (failed(verify_in_kernel(*this))) return mlir::failure();
  const ViewType view = getView().getType();
  const Extents tile = tile_around(*this);
  const bool wide = view.getPer() == Extents{0, 1};
  const std::optional<codegen::Format> format = format_of(view.getElement());
  if ((!wide && view.getPer() != Extents{0, 0}) || !format || !is_plain(*format) ||
      view.getTransposed() || view.getPad() != Extents{1, 1}) {
    return emitOpError("needs a view of f32, f16 or bf16 with only `per`, of [0, 1] or [0, 0]");
  }
  if (shape_of(getValue()) != Extents{tile.rows, wide ? tile.columns : 1}) {
    return emitOpError("needs a value with each row, and with the view's columns");
  }
  const bool is_free = (*this)->getParentOp()->hasAttr(free_name);
  if (wide && !is_free && tile.rows % total_rows != 0) {
    return emitOpError("needs a tile whose rows are a multiple of ") << total_rows;
  }
  return success();
}

LogicalResult ExitUnlessOp::verify() {
  if (failed(verify_in_kernel(*this))) return mlir::failure();
  const bool fits = shape_of(getMask()) == Extents{tile_around(*this).rows, 1} &&
                    getElementTypeOrSelf(getMask()).isSignlessInteger(1);
  return fits ? success() : emitOpError("needs an i1 for each row of the tile");
}

LogicalResult AssertOp::verify() {
  if (!getElementTypeOrSelf(getMask()).isSignlessInteger(1)) return emitOpError("needs an i1");
  // It becomes a literal in the kernel's source.
  const bool plain = llvm::all_of(getRule(), [](char c) { return llvm::isAlnum(c) || c == '_'; });
  return plain ? success() : emitOpError("needs a name of letters, digits and underscores");
}

LogicalResult LookupOp::verify() {
  if (getTable().empty() || getTable().size() > warp_size) {
    return emitOpError("needs a table of 1 to ") << warp_size << " entries";
  }
  const bool fits = has_i32(getIndex()) && shape_of(getIndex()) == shape_of(getResult());
  return fits ? success() : emitOpError("needs an i32 for each element of its result");
}

LogicalResult SwapOp::verify() {
  constexpr std::uint64_t max_distance = 128;
  if (failed(verify_whole_tile(*this))) return mlir::failure();
  if (!llvm::isPowerOf2_64(getDistance()) || getDistance() > max_distance ||
      tile_around(*this).columns % (2 * getDistance()) != 0) {
    return emitOpError("needs a power of two up to ")
           << max_distance << ", twice which divides the tile's columns";
  }
  const bool fits = has_i32(getInput()) || getType().getElementType().isF32();
  return fits ? success() : emitOpError("swaps only f32 and i32");
}

LogicalResult QuantizeOp::verify() {
  if (failed(verify_whole_tile(*this))) return mlir::failure();
  const std::optional<codegen::Recipe> recipe = recipe_named(getRecipe());
  if (!recipe) return emitOpError("knows no recipe called ") << getRecipe();
  const tilecast_recipe_info& row = info(*recipe);
  const auto codes = format_of(getElementTypeOrSelf(getCodes()));
  if (shape_of(getInput()) != shape_of(getCodes()) || !codes || !has_codes(*recipe, *codes)) {
    return emitOpError("gives a code for each element of the tile, in ")
           << codes_text(*recipe, &tilecast_dtype_info::ir_name);
  }
  if (codes == codegen::Format::uint4)
    return emitOpError("gives no zero points, so its codes are i4");
  const Extents tile = tile_around(*this);
  Extents block{row.block_rows == 0 ? tile.rows : row.block_rows,
                row.block_columns == 0 ? tile.columns : row.block_columns};
  if (codegen::has_group_size(*recipe))
    block.columns = tile.columns / shape_of(getScales()).columns;
  if (getColumnwise()) {
    if (codegen::has_group_size(*recipe) || row.block_columns == 0 || info(*codes).bits != 8) {
      return emitOpError("is columnwise only for FP8 in blocks of a fixed size");
    }
    std::swap(block.rows, block.columns);
  }
  const auto scales = format_of(getElementTypeOrSelf(getScales()));
  const bool may_choose = *recipe == codegen::Recipe::int4 && scales && is_plain(*scales);
  if (!divides(block, tile) ||
      shape_of(getScales()) != Extents{tile.rows / block.rows, tile.columns / block.columns} ||
      (scales != codegen::format_of(row.scale_dtype) && !may_choose)) {
    return emitOpError("gives one ") << codegen::dtype_table[row.scale_dtype].ir_name
                                     << " for each block of " << block.rows << 'x' << block.columns;
  }
  const bool takes_amax =
      row.scaling == TILECAST_SCALING_TENSOR || row.scaling == TILECAST_SCALING_NVFP4;
  if (takes_amax == (getAmax() != nullptr)) return success();
  return emitOpError(takes_amax ? "needs the tensor's amax" : "takes no amax");
}

LogicalResult ActivateOp::verify() { return verify_activation(*this); }

LogicalResult BackwardOp::verify() {
  if (getOfUp() && !getUp()) return emitOpError("needs `times`, as it has `of_up`");
  return verify_activation(*this);
}

LogicalResult StoreOp::verify() { return verify_access(*this, getView().getType(), getValue()); }

LogicalResult RaiseOp::verify() { return verify_one_number(*this, getView().getType()); }

LogicalResult ExitIfOp::verify() { return verify_one_number(*this, getView().getType()); }

LogicalResult HadamardOp::verify() {
  if (shape_of(getInput()).rows % hadamard_size != 0) return emitOpError("needs rows in sixteens");
  return verify_whole_tile(*this);
}

LogicalResult IndexOp::verify() {
  if (!getType().getElementType().isSignlessInteger(32)) return emitOpError("gives i32");
  if (failed(verify_in_kernel(*this))) return mlir::failure();
  const bool one_for_each_row =
      getAxis() == Axis::rows && shape_of(getResult()) == Extents{tile_around(*this).rows, 1};
  return one_for_each_row ? success() : verify_whole_tile(*this);
}

LogicalResult RandomOp::verify() { return verify_whole_tile(*this); }

LogicalResult ReduceOp::verify() {
  if (getBlock().size() != 2) return emitOpError("needs a block of two extents");
  const Extents block{getBlock()[0], getBlock()[1]};
  const Extents input = shape_of(getInput());
  if (!divides(block, input)) return emitOpError("has a block that does not divide its input");
  const Extents shape{input.rows / block.rows, input.columns / block.columns};
  if (shape_of(getResult()) != shape) {
    return emitOpError("needs the result shape ") << shape.rows << 'x' << shape.columns;
  }
  if (getCombiner() != Combiner::argmax) {
    return getType().getElementType().isF32() ? success() : emitOpError("gives f32");
  }
  if (failed(verify_in_kernel(*this))) return mlir::failure();
  if (block.rows != 1 || input != tile_around(*this) || !has_i32(getResult())) {
    return emitOpError("takes argmax of a whole tile, along its rows, and gives i32");
  }
  return success();
}

LogicalResult BroadcastOp::verify() {
  if (getElementTypeOrSelf(getInput()) != getType().getElementType()) {
    return emitOpError("cannot change the element type");
  }
  if (llvm::isa<mlir::RankedTensorType>(getInput().getType()) &&
      !divides(shape_of(getInput()), shape_of(getResult()))) {
    return emitOpError("has an input whose shape does not divide the result's");
  }
  return success();
}

LogicalResult ConvertOp::verify() {
  if (failed(mlir::verifyCompatibleShape(getInput().getType(), getType()))) {
    return emitOpError("cannot change the shape");
  }
  const mlir::Type from = getElementTypeOrSelf(getInput());
  const mlir::Type to = getElementTypeOrSelf(getResult());
  if (!(from.isF32() && !narrow_format_name(to).empty()) &&
      !(to.isF32() && !narrow_format_name(from).empty())) {
    return emitOpError("converts only between f32 and a narrow format");
  }
  return success();
}

}  // namespace tilecast::tile
