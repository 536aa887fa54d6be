#include <mlir/Dialect/SCF/IR/SCF.h>

#include "codegen/passes/distribute/thread_builder.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

/// What a block can have on every supported card; sm_86, sm_89 and sm_120 set the limit.
constexpr std::int64_t max_shared_bytes = std::int64_t{99} * 1024;

void place_barrier(mlir::Operation& before) {
  ThreadBuilder b(before.getLoc(), &before);
  auto kernel = before.getParentOfType<mlir::func::FuncOp>();
  if (kernel->hasAttr(epilogue_name)) {
    b.run("named_barrier", {}, {b.word(1), b.word(schedule_of(kernel).getThreads())});
  } else {
    b.run("barrier", {});
  }
}

/// Tracks the shared buffers touched since the last barrier.
class BarrierPlacer {
 public:
  void visit(mlir::Block& block) {
    for (mlir::Operation& op : block) {
      if (auto read = llvm::dyn_cast<ReadOp>(op)) {
        touch(op, read.getBase(), written_, read_);
      } else if (auto write = llvm::dyn_cast<WriteOp>(op)) {
        touch(op, write.getBase(), read_, written_);
      } else if (auto run = llvm::dyn_cast<RunOp>(op); run && run.getPrimitive() == "barrier") {
        forget();
      }
      if (op.getNumRegions() != 0)
        visit_body(op.getRegion(0).front(), llvm::isa<mlir::scf::ForOp>(op));
    }
  }

 private:
  using Buffers = llvm::SmallDenseSet<Value>;

  void visit_body(mlir::Block& body, bool repeats) {
    const BarrierPlacer if_skipped = *this;
    visit(body);
    if (repeats) visit(body);  // Meets the next iteration's accesses.
    written_.insert_range(if_skipped.written_);
    read_.insert_range(if_skipped.read_);
  }

  void touch(mlir::Operation& op, Value buffer, const Buffers& conflicting, Buffers& record) {
    if (!buffer.getDefiningOp<SharedOp>()) return;
    if (conflicting.contains(buffer)) {
      place_barrier(op);
      forget();
    }
    record.insert(buffer);
  }

  void forget() {
    written_.clear();
    read_.clear();
  }

  Buffers written_;
  Buffers read_;
};

}  // namespace

mlir::LogicalResult place_shared_memory(mlir::func::FuncOp kernel) {
  BarrierPlacer().visit(kernel.front());
  std::int64_t bytes = 0;
  kernel.walk([&](SharedOp buffer) {
    buffer.replaceAllUsesWith(ThreadBuilder(buffer.getLoc(), buffer).word(bytes));
    bytes += static_cast<std::int64_t>(llvm::alignTo(buffer.getBytes(), 16));
    buffer.erase();
  });
  if (bytes > max_shared_bytes) {
    return kernel.emitError("needs ")
           << bytes << " bytes of shared memory, over the limit of " << max_shared_bytes;
  }
  kernel->setAttr(shared_bytes_name, mlir::Builder(kernel).getI64IntegerAttr(bytes));
  return mlir::success();
}

}  // namespace tilecast::tile
