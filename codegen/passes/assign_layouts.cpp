#include "codegen/dialect/tile.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

/// A value's layout follows from its shape alone, so operands always agree.
mlir::LogicalResult assign(mlir::OpResult value, const Layout& walk) {
  auto type = llvm::dyn_cast<mlir::RankedTensorType>(value.getType());
  if (!type) return mlir::success();
  mlir::Operation* op = value.getOwner();
  const Extents tile = tile_around(op);
  const Extents shape = shape_of(value);
  const std::optional<Layout> layout = walk.coarsened(tile, shape);
  if (!layout) return op->emitError("has blocks that the schedule's walk straddles");
  if (layout->cover().rows < shape.rows || layout->cover().columns < shape.columns) {
    return op->emitError("is larger than the schedule's walk");
  }
  value.setType(type.cloneWithEncoding(LayoutAttr::get(op->getContext(), *layout)));
  return mlir::success();
}

}  // namespace

mlir::LogicalResult assign_layouts(mlir::func::FuncOp kernel) {
  const Layout walk = schedule_of(kernel).getWalk().getValue();
  const mlir::WalkResult outcome = kernel.walk([&](mlir::Operation* op) {
    for (const mlir::OpResult value : op->getResults()) {
      if (failed(assign(value, walk))) return mlir::WalkResult::interrupt();
    }
    return mlir::WalkResult::advance();
  });
  return mlir::failure(outcome.wasInterrupted());
}

}  // namespace tilecast::tile
