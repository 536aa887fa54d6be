// A tile sees only its own part of the domain. This finds the results that stand for more than
// that, and so are right only while the domain is no longer than the part.
#include <numeric>

#include "codegen/user/kernel.h"

namespace tilecast::codegen {
namespace {

using mlir::Value;
using mlir::func::FuncOp;
using std::int64_t;

/// The longest block that shares a scale in any recipe. A maximum over more is taken for a row's.
constexpr int64_t longest_scale_block = 128;

/// What is known of a value along one axis of the domain.
struct Dependence {
  /// The value is the same throughout each run of this length; 0 is the whole axis.
  int64_t run = 0;
  /// It comes from a sum, or a maximum, across the whole tile that stands for a row or column.
  bool on_sum = false;
  bool on_maximum = false;
};

int64_t per_of(Value view, int axis) {
  return llvm::cast<tile::ViewType>(view.getType()).getPer()[axis];
}

class AxisAnalysis {
 public:
  AxisAnalysis(FuncOp kernel, int axis)
      : axis_(axis), tile_(tile::domain_of(kernel).getTile()[axis]) {
    tile_is_a_block_ = llvm::any_of(kernel.getArguments(), [&](Value argument) {
      return llvm::isa<tile::ViewType>(argument.getType()) && per_of(argument, axis) == tile_;
    });
    for (mlir::Operation& op : kernel.front()) known_[&op] = dependence_of(op);
  }

  /// The longest domain over which `write` is right, or 0 for any.
  [[nodiscard]] int64_t reach_of(mlir::Operation* write) const {
    const Dependence value = known_.lookup(write);
    const bool store = !llvm::isa<tile::RaiseOp>(write);
    // The largest of the tiles' maxima is the domain's.
    if (value.on_sum || (store && value.on_maximum)) return tile_;
    if (!store) return 0;
    const int64_t per = per_of(write->getOperands().back(), axis_);
    return std::gcd(value.run, per) == per ? 0 : value.run;
  }

 private:
  [[nodiscard]] Dependence dependence_of(mlir::Operation& op) const {
    Dependence result{.run = own_run(op)};
    for (const Value operand : op.getOperands()) {
      const Dependence input = known_.lookup(operand.getDefiningOp());
      result.run = std::gcd(result.run, input.run);
      result.on_sum |= input.on_sum;
      result.on_maximum |= input.on_maximum;
    }
    auto reduce = llvm::dyn_cast<tile::ReduceOp>(op);
    if (!reduce || reduce.getBlock()[axis_] == 1) return result;
    result.run = tile_ / tile::shape_of(reduce)[axis_];
    if (result.run == tile_ && !tile_is_a_block_) {
      const bool sums = !tile::takes_magnitudes(reduce.getCombiner());
      result.on_sum |= sums;
      result.on_maximum |= !sums && tile_ > longest_scale_block;
    }
    return result;
  }

  /// How an operation varies when its operands do not.
  [[nodiscard]] int64_t own_run(mlir::Operation& op) const {
    if (auto load = llvm::dyn_cast<tile::LoadOp>(op)) return per_of(load.getView(), axis_);
    if (auto index = llvm::dyn_cast<tile::IndexOp>(op)) {
      return static_cast<int>(index.getAxis()) == axis_ ? 1 : 0;
    }
    if (llvm::isa<tile::HadamardOp>(op)) return axis_ == tile::row_axis ? 1 : 0;
    if (auto gather = llvm::dyn_cast<tile::GatherOp>(op)) return per_of(gather.getView(), axis_);
    if (llvm::isa<tile::PickOp>(op)) return axis_ == tile::row_axis ? 1 : 0;
    return llvm::isa<tile::RandomOp>(op) ? 1 : 0;
  }

  int axis_;
  int64_t tile_;
  /// A view has an entry for each tile's length, so a reduction across the tile is that block's.
  bool tile_is_a_block_ = false;
  llvm::DenseMap<mlir::Operation*, Dependence> known_;
};

}  // namespace

std::vector<tile::Extents> reaches_of(FuncOp kernel) {
  std::vector<tile::Extents> reaches(kernel.getNumArguments());
  for (const int axis : {tile::row_axis, tile::column_axis}) {
    const AxisAnalysis analysis(kernel, axis);
    for (mlir::Operation& op : kernel.front()) {
      if (!tile::writes_view(&op)) continue;
      const auto view = llvm::cast<mlir::BlockArgument>(op.getOperands().back());
      reaches[view.getArgNumber()][axis] = analysis.reach_of(&op);
    }
  }
  return reaches;
}

}  // namespace tilecast::codegen
