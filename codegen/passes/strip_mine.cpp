#include <llvm/ADT/SetVector.h>
#include <mlir/IR/IRMapping.h>

#include "codegen/dialect/tile.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

using mlir::Operation;
using mlir::Value;

class StripMiner {
 public:
  explicit StripMiner(mlir::func::FuncOp kernel)
      : builder_(kernel.getContext()),
        axis_(sweep_axis(schedule_of(kernel))),
        length_(domain_of(kernel).getTile()[axis_]),
        strip_(schedule_of(kernel).getStrip()) {}

  /// Whether `value` differs from strip to strip.
  [[nodiscard]] bool varies(Value value) const {
    return llvm::isa<mlir::RankedTensorType>(value.getType()) && shape_of(value)[axis_] > 1;
  }

  [[nodiscard]] bool fits_strip(Value value) const {
    return !varies(value) || strip_ % (length_ / shape_of(value)[axis_]) == 0;
  }

  /// `writes` are made in the same sweep.
  void sweep_reduction(ReduceOp reduce, llvm::ArrayRef<Operation*> writes = {}) {
    builder_.setInsertionPoint(reduce);
    auto sweep =
        SweepOp::create(builder_, reduce.getLoc(), reduce.getType(), reduce.getCombinerAttr());
    enter(sweep);
    recompute(reduce.getInput());
    repeat(writes);
    YieldOp::create(builder_, reduce.getLoc(), in_strip_.lookup(reduce.getInput()));
    reduce.replaceAllUsesWith(sweep.getResult());
  }

  void sweep_writes(llvm::ArrayRef<Operation*> writes, Operation* end) {
    builder_.setInsertionPoint(end);
    enter(SweepOp::create(builder_, writes.front()->getLoc(), mlir::Type(), CombinerAttr()));
    repeat(writes);
    YieldOp::create(builder_, end->getLoc(), Value());
  }

 private:
  void repeat(llvm::ArrayRef<Operation*> writes) {
    // All reads come first, so that a view may be updated in place.
    for (Operation* write : writes) {
      for (const Value operand : write->getOperands()) recompute(operand);
    }
    for (Operation* write : writes) {
      if (llvm::isa<AssertOp>(write)) {
        recompute(write->getResult(0));
      } else {
        builder_.clone(*write, in_strip_);
      }
    }
  }

  void enter(SweepOp sweep) {
    builder_.createBlock(&sweep.getRegion());
    in_strip_.clear();
  }

  void recompute(Value value) {
    if (!varies(value) || in_strip_.contains(value)) return;
    Operation* op = value.getDefiningOp();
    for (const Value operand : op->getOperands()) recompute(operand);
    Extents shape = shape_of(value);
    shape[axis_] = strip_ / (length_ / shape[axis_]);
    auto type = llvm::cast<mlir::RankedTensorType>(value.getType());
    builder_.clone(*op, in_strip_)->getResult(0).setType(type.clone({shape.rows, shape.columns}));
  }

  mlir::OpBuilder builder_;
  mlir::IRMapping in_strip_;
  int axis_;
  std::int64_t length_;
  std::int64_t strip_;
};

/// Moves `reduce` and all that depends on it to the end, unless one of `writes` is among that.
bool move_to_end(ReduceOp reduce, llvm::ArrayRef<Operation*> writes) {
  mlir::Block& body = *reduce->getBlock();
  llvm::SetVector<Operation*> dependents;
  dependents.insert(reduce);
  for (Operation& op : body) {
    const auto is_dependent = [&](Value value) {
      return dependents.contains(value.getDefiningOp());
    };
    if (llvm::any_of(op.getOperands(), is_dependent)) dependents.insert(&op);
  }
  if (llvm::any_of(writes, [&](Operation* write) { return dependents.contains(write); }))
    return false;
  for (Operation* op : dependents) op->moveBefore(body.getTerminator());
  return true;
}

}  // namespace

mlir::LogicalResult strip_mine(mlir::func::FuncOp kernel) {
  const std::int64_t strip = schedule_of(kernel).getStrip();
  if (strip == 0) return mlir::success();
  StripMiner miner(kernel);
  const auto varies = [&](Value value) { return miner.varies(value); };
  mlir::Block& body = kernel.front();

  llvm::SmallVector<Operation*> replaced;
  llvm::SmallVector<Operation*> writes;
  llvm::SmallVector<ReduceOp> reductions;
  for (Operation& op : body) {
    if (!llvm::all_of(op.getResults(), [&](Value result) { return miner.fits_strip(result); })) {
      return op.emitError("has blocks that straddle strips of ") << strip;
    }
    if (llvm::none_of(op.getOperands(), varies) && llvm::none_of(op.getResults(), varies)) continue;
    replaced.push_back(&op);
    // A strip cannot speak for the whole tile, and it is only a hint.
    if (llvm::isa<ExitUnlessOp>(op)) continue;
    if (op.getNumResults() == 0 || llvm::isa<AssertOp>(op)) {
      writes.push_back(&op);
    } else if (auto reduce = llvm::dyn_cast<ReduceOp>(op); reduce && !varies(reduce)) {
      reductions.push_back(reduce);
    }
  }
  // Writes that do not need the last reduction share its sweep, and so its reads.
  const bool shares =
      !writes.empty() && !reductions.empty() && move_to_end(reductions.back(), writes);
  for (const ReduceOp reduce : reductions) {
    miner.sweep_reduction(
        reduce, shares && reduce == reductions.back() ? writes : llvm::ArrayRef<Operation*>());
  }
  if (!writes.empty() && !shares) miner.sweep_writes(writes, body.getTerminator());
  for (Operation* op : replaced) op->dropAllReferences();
  for (Operation* op : replaced) op->erase();
  return mlir::success();
}

}  // namespace tilecast::tile
