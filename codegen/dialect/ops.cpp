// The rules of the operations.
#include <mlir/IR/TypeUtilities.h>

#include "codegen/dialect/tile.h"

#define GET_OP_CLASSES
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

LogicalResult verify_whole_tile(mlir::Operation* op) {
  if (failed(verify_in_kernel(op))) return mlir::failure();
  if (shape_of(op->getResult(0)) == tile_around(op)) return success();
  return op->emitOpError("needs the shape of the tile");
}

LogicalResult verify_access(mlir::Operation* op, ViewType view, mlir::Value value) {
  if (failed(verify_in_kernel(op))) return mlir::failure();
  if (getElementTypeOrSelf(value) != view.getElement()) {
    return op->emitOpError("has elements of ")
           << getElementTypeOrSelf(value) << ", but the view holds " << view.getElement();
  }
  if (view.getElement().isInteger(64)) return op->emitOpError("cannot access i64");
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
  if (failed(verify_access(*this, getView().getType(), getResult()))) return mlir::failure();
  if (getView().getType().getPer().rows != 1) return emitOpError("needs a view of single rows");
  if (shape_of(getRows()) != Extents{tile_around(*this).rows, 1} ||
      !getElementTypeOrSelf(getRows()).isSignlessInteger(32)) {
    return emitOpError("needs an i32 for each row of the tile");
  }
  return success();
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
