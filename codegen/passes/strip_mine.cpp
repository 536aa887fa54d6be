#include <mlir/IR/IRMapping.h>

#include "codegen/dialect/tile.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

using mlir::Operation;
using mlir::Value;

/// Whether `value` differs from strip to strip.
bool varies(Value value) {
  return llvm::isa<mlir::RankedTensorType>(value.getType()) && shape_of(value).columns > 1;
}

class StripMiner {
 public:
  StripMiner(mlir::func::FuncOp kernel, std::int64_t strip)
      : builder_(kernel.getContext()), width_(domain_of(kernel).getTile().columns), strip_(strip) {}

  [[nodiscard]] bool fits_strip(Value value) const {
    return !varies(value) || strip_ % (width_ / shape_of(value).columns) == 0;
  }

  void sweep_reduction(ReduceOp reduce) {
    builder_.setInsertionPoint(reduce);
    auto sweep =
        SweepOp::create(builder_, reduce.getLoc(), reduce.getType(), reduce.getCombinerAttr());
    enter(sweep);
    recompute(reduce.getInput());
    YieldOp::create(builder_, reduce.getLoc(), in_strip_.lookup(reduce.getInput()));
    reduce.replaceAllUsesWith(sweep.getResult());
  }

  void sweep_writes(llvm::ArrayRef<Operation*> writes, Operation* end) {
    builder_.setInsertionPoint(end);
    enter(SweepOp::create(builder_, writes.front()->getLoc(), mlir::Type(), CombinerAttr()));
    // All reads come first, so that a view may be updated in place.
    for (Operation* write : writes) recompute(write->getOperand(0));
    for (Operation* write : writes) builder_.clone(*write, in_strip_);
    YieldOp::create(builder_, end->getLoc(), Value());
  }

 private:
  void enter(SweepOp sweep) {
    builder_.createBlock(&sweep.getRegion());
    in_strip_.clear();
  }

  void recompute(Value value) {
    if (!varies(value) || in_strip_.contains(value)) return;
    Operation* op = value.getDefiningOp();
    for (const Value operand : op->getOperands()) recompute(operand);
    const Extents shape = shape_of(value);
    auto type = llvm::cast<mlir::RankedTensorType>(value.getType());
    builder_.clone(*op, in_strip_)
        ->getResult(0)
        .setType(type.clone({shape.rows, strip_ / (width_ / shape.columns)}));
  }

  mlir::OpBuilder builder_;
  mlir::IRMapping in_strip_;
  std::int64_t width_;
  std::int64_t strip_;
};

}  // namespace

mlir::LogicalResult strip_mine(mlir::func::FuncOp kernel) {
  const std::int64_t strip = schedule_of(kernel).getStrip();
  if (strip == 0) return mlir::success();
  StripMiner miner(kernel, strip);
  mlir::Block& body = kernel.front();

  llvm::SmallVector<Operation*> replaced;
  llvm::SmallVector<Operation*> writes;
  for (Operation& op : body) {
    if (!llvm::all_of(op.getResults(), [&](Value result) { return miner.fits_strip(result); })) {
      return op.emitError("has blocks that straddle strips of ") << strip << " columns";
    }
    if (llvm::none_of(op.getOperands(), varies) && llvm::none_of(op.getResults(), varies)) continue;
    replaced.push_back(&op);
    if (op.getNumResults() == 0) {
      writes.push_back(&op);
    } else if (auto reduce = llvm::dyn_cast<ReduceOp>(op); reduce && !varies(reduce)) {
      miner.sweep_reduction(reduce);
    }
  }
  if (!writes.empty()) miner.sweep_writes(writes, body.getTerminator());
  for (Operation* op : llvm::reverse(replaced)) op->erase();
  return mlir::success();
}

}  // namespace tilecast::tile
