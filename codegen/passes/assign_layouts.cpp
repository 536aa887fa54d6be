// A value's layout follows from its shape and from one of the schedule's two walks.
//
// Values start in the walk that suits the loads. Work down the columns that leads to a store in the
// other walk moves there, with all that depends on it, so that its reductions stay in registers.
// Where the two meet, whatever is cheap is computed again, so the narrowest form is what crosses.
#include <mlir/IR/IRMapping.h>
#include <mlir/IR/Iterators.h>
#include <mlir/IR/TypeUtilities.h>

#include "codegen/dialect/tile.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

using mlir::Operation;
using mlir::Value;

bool is_tile(Value value) { return llvm::isa<mlir::RankedTensorType>(value.getType()); }

/// Whether a view has an entry for each element, and so wants a walk along its rows in memory.
bool is_dense(ViewType view) { return view.getPer() == Extents{1, 1}; }

bool works_down_columns(Operation* op) {
  auto reduce = llvm::dyn_cast<ReduceOp>(op);
  return llvm::isa<HadamardOp>(op) ||
         (reduce && reduce.getBlock()[0] > 1 && reduce.getBlock()[1] == 1);
}

bool is_cheap(Operation* op) {
  // Single bits have no place in shared memory.
  if (mlir::getElementTypeOrSelf(op->getResult(0)).isInteger(1)) return true;
  if (auto load = llvm::dyn_cast<LoadOp>(op)) return !is_dense(load.getView().getType());
  if (auto convert = llvm::dyn_cast<ConvertOp>(op)) {
    return mlir::getElementTypeOrSelf(convert.getType()).isF32();
  }
  return llvm::isa<BroadcastOp, IndexOp, RandomOp>(op);
}

class Assigner {
 public:
  explicit Assigner(mlir::func::FuncOp kernel) : kernel_(kernel) {
    const ScheduleAttr schedule = schedule_of(kernel);
    home_ = away_ = schedule.getWalk().getValue();
    if (!schedule.getCross()) return;
    bool loads_transposed = false;
    kernel.walk([&](LoadOp load) {
      const ViewType view = load.getView().getType();
      loads_transposed |= is_dense(view) && view.getTransposed();
    });
    (loads_transposed ? home_ : away_) = schedule.getCross().getValue();
    find_away_ops(loads_transposed);
  }

  mlir::LogicalResult run() {
    llvm::SmallVector<Operation*> ops;
    kernel_.walk([&](Operation* op) { ops.push_back(op); });
    for (Operation* op : ops) {
      const bool away = away_ops_.contains(op);
      for (mlir::OpOperand& operand : op->getOpOperands()) {
        const Value moved = away ? take_away(operand.get(), op) : operand.get();
        if (!moved) return mlir::failure();
        operand.set(moved);
      }
      for (const Value result : op->getResults()) {
        if (is_tile(result) && failed(assign(result, away ? away_ : home_))) return mlir::failure();
      }
    }
    return mlir::success();
  }

 private:
  void find_away_ops(bool home_is_transposed) {
    llvm::DenseSet<Operation*> leads_away;
    kernel_.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([&](Operation* op) {
      auto store = llvm::dyn_cast<StoreOp>(op);
      const ViewType view = store ? store.getView().getType() : ViewType();
      if (view && is_dense(view) && view.getTransposed() != home_is_transposed) {
        leads_away.insert(op);
        away_ops_.insert(op);
      } else if (llvm::any_of(op->getUsers(),
                              [&](Operation* it) { return leads_away.contains(it); })) {
        leads_away.insert(op);
      }
    });
    kernel_.walk([&](Operation* op) {
      const bool follows = llvm::any_of(op->getOperands(), [&](Value operand) {
        return away_ops_.contains(operand.getDefiningOp());
      });
      const bool starts = !home_is_transposed && leads_away.contains(op) && works_down_columns(op);
      if (follows || starts) away_ops_.insert(op);
      if (follows && llvm::isa<YieldOp>(op)) away_ops_.insert(op->getParentOp());
    });
  }

  static mlir::LogicalResult assign(Value value, const Layout& walk) {
    Operation* op = value.getDefiningOp();
    const Extents shape = shape_of(value);
    const std::optional<Layout> layout = walk.coarsened(tile_around(op), shape);
    if (!layout) return op->emitError("has blocks that the schedule's walk straddles");
    if (layout->cover().rows < shape.rows || layout->cover().columns < shape.columns) {
      return op->emitError("is larger than the schedule's walk");
    }
    value.setType(llvm::cast<mlir::RankedTensorType>(value.getType())
                      .cloneWithEncoding(LayoutAttr::get(op->getContext(), *layout)));
    return mlir::success();
  }

  /// `value` in the other walk, ready for `user`; null after an error.
  Value take_away(Value value, Operation* user) {
    Operation* op = value.getDefiningOp();
    // Every thread has a single number, in any walk.
    if (!is_tile(value) || away_ops_.contains(op) || shape_of(value) == Extents{1, 1}) return value;
    if (const Value known = taken_.lookupOrNull(value)) return known;

    user = op->getBlock()->findAncestorOpInBlock(*user);
    Operation* copy = nullptr;
    if (is_cheap(op)) {
      mlir::IRMapping operands;
      for (const Value operand : op->getOperands()) {
        const Value moved = take_away(operand, user);
        if (!moved) return {};
        operands.map(operand, moved);
      }
      copy = mlir::OpBuilder(user).clone(*op, operands);
    } else {
      mlir::OpBuilder builder(user);
      copy = RelayoutOp::create(builder, op->getLoc(), value.getType(), value);
    }
    if (failed(assign(copy->getResult(0), away_))) return {};
    taken_.map(value, copy->getResult(0));
    return copy->getResult(0);
  }

  mlir::func::FuncOp kernel_;
  Layout home_;
  Layout away_;
  llvm::DenseSet<Operation*> away_ops_;
  mlir::IRMapping taken_;
};

}  // namespace

mlir::LogicalResult assign_layouts(mlir::func::FuncOp kernel) { return Assigner(kernel).run(); }

}  // namespace tilecast::tile
