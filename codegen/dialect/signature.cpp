#include "codegen/dialect/signature.h"

#include <mlir/AsmParser/AsmParser.h>
#include <mlir/IR/TypeUtilities.h>

#include <algorithm>

#include "codegen/dialect/marks.h"

namespace tilecast::tile {
namespace {

int count_of(mlir::Value argument) {
  for (mlir::Operation* user : argument.getUsers()) {
    mlir::Value count;
    if (auto gather = llvm::dyn_cast<GatherOp>(user)) count = gather.getCount();
    if (auto scatter = llvm::dyn_cast<ScatterOp>(user)) count = scatter.getCount();
    if (count && count != argument) {
      return static_cast<int>(operand_of(llvm::cast<mlir::BlockArgument>(count)));
    }
  }
  return -1;
}

bool is_maximum_to_raise(mlir::Operation& op) {
  auto reduce = llvm::dyn_cast<ReduceOp>(op);
  return reduce && takes_magnitudes(reduce.getCombiner()) &&
         llvm::all_of(op.getUsers(), llvm::IsaPred<RaiseOp>);
}

/// False for a reduction of what is the same all along `axis`, or of no more than one entry.
bool shrinks(mlir::Operation& op, int axis) {
  auto reduce = llvm::dyn_cast<ReduceOp>(op);
  return !reduce || reduce.getBlock()[axis] > 1;
}

}  // namespace

std::optional<codegen::Format> format_of(mlir::Type element) {
  if (element.isUnsignedInteger(8)) return codegen::Format::uint8;
  // Passes ask for each element of a tile, and printing a type is slow.
  std::string name = element.getAbstractType().getName().split('.').second.str();
  if (element.isInteger() && !element.isSignedInteger()) {
    name = (element.isUnsignedInteger() ? "ui" : "i") +
           std::to_string(element.getIntOrFloatBitWidth());
  }
  for (const tilecast_dtype_info& row : codegen::dtype_table) {
    if (name == row.ir_name) return codegen::format_of(row.dtype);
  }
  return std::nullopt;
}

mlir::Type type_of(codegen::Format format, mlir::MLIRContext* context) {
  return mlir::parseType(info(format).ir_name, context);
}

llvm::StringRef narrow_format_name(mlir::Type type) {
  if (type.isSignlessInteger(8)) return "int8";
  const std::optional<codegen::Format> format = format_of(type);
  if (!format) return "";
  return info(*format).bits < (type.isInteger() ? 16 : 32) ? info(*format).name : "";
}

std::int64_t stored_bits(mlir::Type element) {
  return static_cast<std::int64_t>(llvm::PowerOf2Ceil(element.getIntOrFloatBitWidth()));
}

codegen::ViewShape view_shape_of(ViewType view) {
  return {view.getPer(),  view.getTransposed(), static_cast<codegen::Packing>(view.getPacking()),
          view.getPad(),  view.getAlign(),      view.getWrap(),
          view.getShift()};
}

std::optional<codegen::Recipe> recipe_named(llvm::StringRef name) {
  name.consume_front("block_");
  for (const tilecast_recipe_info& row : codegen::recipe_table) {
    if (name == row.spec_name) return codegen::recipe_of(row.recipe);
  }
  return std::nullopt;
}

std::optional<codegen::Activation> activation_named(llvm::StringRef name) {
  std::string word = name.str();
  std::ranges::replace(word, '_', '-');
  for (const tilecast_activation_info& row : codegen::activation_table) {
    if (word == row.name) return static_cast<codegen::Activation>(row.activation);
  }
  return std::nullopt;
}

std::size_t operand_of(mlir::BlockArgument argument) {
  auto kernel = llvm::cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  auto given = kernel.getArgAttrOfType<mlir::IntegerAttr>(argument.getArgNumber(), operand_name);
  return given ? given.getInt() : argument.getArgNumber();
}

codegen::Supplied supplied_for(mlir::BlockArgument argument) {
  auto kernel = llvm::cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  const unsigned number = argument.getArgNumber();
  if (kernel.getArgAttr(number, accumulator_name)) return codegen::Supplied::accumulator;
  return kernel.getArgAttr(number, result_name) ? codegen::Supplied::result
                                                : codegen::Supplied::nothing;
}

Extents block_of(mlir::Operation& op) {
  if (llvm::isa<HadamardOp>(op)) return {hadamard_size, 1};
  if (auto swap = llvm::dyn_cast<SwapOp>(op)) {
    return {1, 2 * static_cast<std::int64_t>(swap.getDistance())};
  }
  if (op.getNumResults() == 0 || !llvm::isa<mlir::RankedTensorType>(op.getResult(0).getType()))
    return {1, 1};
  const Extents tile = tile_around(&op);
  const Extents shape = shape_of(op.getResult(0));
  return {tile.rows / shape.rows, tile.columns / shape.columns};
}

codegen::Needs read_needs(mlir::func::FuncOp kernel) {
  codegen::Needs needs;
  needs.tile = domain_of(kernel).getTile();
  const bool is_free = kernel->hasAttr(free_name);
  std::int64_t warp_rows = 1;
  for (mlir::Operation& op : kernel.front()) {
    const Extents block = block_of(op);
    // The largest of the tiles' maxima is the domain's, whatever the tiles are.
    const bool is_raised = is_free && is_maximum_to_raise(op);
    const bool combines = llvm::isa<ReduceOp, HadamardOp, SwapOp>(op) && !is_raised;
    if (llvm::isa<SwapOp>(op)) needs.swapped = std::max(needs.swapped, block.columns);
    for (const int axis : {row_axis, column_axis}) {
      if (block[axis] > 1 && block[axis] < needs.tile[axis]) needs.blocks[axis].insert(block[axis]);
      if (combines && (!is_free || shrinks(op, axis)))
        needs.reduced[axis] = std::max(needs.reduced[axis], block[axis]);
    }
    if (combines && block.columns == 1 && block.rows <= warp_size &&
        shape_of(op.getOperand(0)) == needs.tile) {
      warp_rows = std::max(warp_rows, block.rows);
    }
    needs.hadamard |= llvm::isa<HadamardOp>(op);
    needs.pairs |=
        op.getNumResults() != 0 && stored_bits(mlir::getElementTypeOrSelf(op.getResult(0))) == 4;
  }
  needs.warp_rows = needs.blocks[row_axis].contains(warp_rows)
                        ? lowest_bit(warp_rows)
                        : static_cast<std::int64_t>(llvm::PowerOf2Ceil(warp_rows));
  for (const mlir::Type type : kernel.getArgumentTypes()) {
    auto view = llvm::dyn_cast<ViewType>(type);
    needs.transposes |= view && view.getTransposed() && has_vector_accesses(view_shape_of(view));
    // A row that is rotated in place is read whole before any of it is written.
    if (view && view.getShift() != 0) needs.reduced.columns = needs.tile.columns;
  }
  if (!is_free) return needs;
  for (const int axis : {row_axis, column_axis}) {
    if (needs.reduced[axis] == needs.tile[axis]) needs.reduced[axis] = 0;
  }
  needs.tile = {};
  return needs;
}

codegen::Signature read_signature(mlir::func::FuncOp kernel) {
  codegen::Signature signature;
  for (const mlir::BlockArgument argument : kernel.getArguments()) {
    auto view = llvm::dyn_cast<ViewType>(argument.getType());
    auto name = llvm::dyn_cast<mlir::NameLoc>(argument.getLoc());
    const unsigned number = argument.getArgNumber();
    auto first_column = kernel.getArgAttrOfType<mlir::IntegerAttr>(number, first_column_name);
    auto total = kernel.getArgAttrOfType<mlir::TypeAttr>(number, total_name);
    (view ? signature.views : signature.scalars)
        .push_back({name ? name.getName().str() : "",
                    operand_of(argument),
                    format_of(view ? view.getElement() : argument.getType()).value(),
                    view ? view_shape_of(view) : codegen::ViewShape(),
                    llvm::any_of(argument.getUsers(), writes_view),
                    llvm::any_of(argument.getUsers(), llvm::IsaPred<RaiseOp>),
                    llvm::any_of(argument.getUsers(), llvm::IsaPred<ExitIfOp>),
                    kernel.getArgAttr(number, slice_name) != nullptr,
                    count_of(argument),
                    {},
                    first_column ? first_column.getInt() : -1,
                    total != nullptr,
                    total ? format_of(total.getValue()).value() : codegen::Format::fp32,
                    supplied_for(argument)});
  }
  signature.needs = read_needs(kernel);
  return signature;
}

}  // namespace tilecast::tile
