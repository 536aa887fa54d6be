// With programmatic dependent launch a kernel may start once its predecessor allows it, and must
// wait for that one to finish before it touches device memory.
//
// An ordinary kernel allows its successor only after its own wait. So in a chain that one call
// launches, all earlier work is complete when the second kernel starts. That one and later ones may
// read the call's input (a settled view), and allow their successors, before they wait.
//
// An independent kernel needs nothing from the one before it, so it runs beside that one.
#include "codegen/passes/distribute/thread_builder.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

bool is_settled(mlir::func::FuncOp kernel, Value address) {
  auto argument = llvm::dyn_cast<mlir::BlockArgument>(address);
  return argument && argument.getOwner() == &kernel.front() &&
         kernel.getArgAttr(argument.getArgNumber(), settled_name);
}

bool must_wait(mlir::func::FuncOp kernel, mlir::Operation* op) {
  if (auto read = llvm::dyn_cast<ReadOp>(op)) {
    return read.getBase().getType().isInteger(64) && !is_settled(kernel, read.getBase());
  }
  if (auto write = llvm::dyn_cast<WriteOp>(op)) return write.getBase().getType().isInteger(64);
  if (auto run = llvm::dyn_cast<RunOp>(op)) {
    return llvm::any_of(run.getInputs().getTypes(), [](mlir::Type t) { return t.isInteger(64); });
  }
  return llvm::isa<ReturnIfOp, mlir::func::ReturnOp>(op);
}

/// One block waits, so that the kernel's end still implies that of all before it. If all did, they
/// would hold their places until then, and keep the rest from starting.
void wait_at_the_end(mlir::func::FuncOp kernel) {
  kernel.walk([](ReadOp read) { read.setUncached(read.getBase().getType().isInteger(64)); });
  ThreadBuilder b(kernel.getLoc(), &kernel.front().front());
  b.begin_step("run beside the previous kernel");
  b.run("allow_next_kernel", {});
  b.setInsertionPoint(kernel.front().getTerminator());
  const Value next_block = b.add(b.call("block_index", b.getI32Type()), 1);
  b.when(b.equal(next_block, b.call("block_count", b.getI32Type())),
         [&] { b.run("wait_for_previous_kernel", {}); });
}

}  // namespace

mlir::LogicalResult place_launch_waits(mlir::func::FuncOp kernel) {
  if (kernel->hasAttr(epilogue_name)) return mlir::success();  // The main loop has waited.
  if (kernel->hasAttr(independent_name)) {
    wait_at_the_end(kernel);
    return mlir::success();
  }
  mlir::Operation* first_early_read = nullptr;
  for (mlir::Operation& op : kernel.front()) {
    const auto check = [&](mlir::Operation* inner) {
      return must_wait(kernel, inner) ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
    };
    if (op.walk(check).wasInterrupted()) {
      ThreadBuilder b(op.getLoc(), &op);
      b.run("wait_for_previous_kernel", {});
      if (first_early_read != nullptr) b.setInsertionPoint(first_early_read);
      b.run("allow_next_kernel", {});
      break;
    }
    op.walk([&](ReadOp read) {
      if (!is_settled(kernel, read.getBase())) return;
      // Only the wait is sure to drop what L1 remembers of older contents.
      read.setUncached(true);
      if (first_early_read == nullptr) first_early_read = &op;
    });
  }
  return mlir::success();
}

}  // namespace tilecast::tile
