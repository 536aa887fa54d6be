// Reading early, for kernels that would otherwise leave memory idle or make it wait.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include "codegen/passes/distribute/memory.h"

namespace tilecast::tile {

using BoundViews = llvm::DenseMap<Value, const BoundView*>;

/// Whether a row takes so many registers that no other block reads while this one computes.
bool fills_an_sm(ScheduleAttr schedule, const Position& position);

/// The block whose tile is worth asking L2 for. Further ahead, L2 drops it before it is read.
Matrix half_a_wave_later(ThreadBuilder& b, Matrix matrix);

/// Asks L2 for the sectors of which the block's stores fill only a part, such as those of row-major
/// scales. A write that finds its sector missing holds up L2 until it has come.
void prefetch_scattered(ThreadBuilder& b, const Position& position, const BoundViews& views,
                        mlir::Block& body);

/// A sweep's loads, made one strip early and carried as words; or none, if those would be too many.
class EarlyLoads {
 public:
  /// A null `body` has none.
  EarlyLoads(ThreadBuilder& b, const BoundViews& views, mlir::Block* body);

  Registers fetch(const Position& strip);

  /// Gives each load its elements, from what fetch() gave.
  void take(mlir::ValueRange words, llvm::DenseMap<Value, Registers>& elements);

 private:
  ThreadBuilder& b_;
  const BoundViews& views_;
  llvm::SmallVector<LoadOp> loads_;
};

}  // namespace tilecast::tile
