// The passes, in the order in which they run. Each takes one kernel, and reports what it rejects.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

namespace mlir {
class OpPassManager;
}

namespace tilecast::tile {

/// An attribute that tile-distribute leaves on a kernel whose loads depend on other loads.
inline constexpr const char* gathers_name = "tile.gathers";

/// Splits a tile that is too wide for registers into sweeps over strips: one for each reduction
/// across the whole width, and a last one for the stores. Each recomputes what it needs.
mlir::LogicalResult strip_mine(mlir::func::FuncOp kernel);

/// Gives every value a layout, from the schedule's walk or its cross, with a relayout where they
/// meet.
mlir::LogicalResult assign_layouts(mlir::func::FuncOp kernel);

/// Rewrites the program as what one thread does, on scalars.
mlir::LogicalResult distribute(mlir::func::FuncOp kernel);

/// Turns operations on single narrow elements into primitives on whole words.
mlir::LogicalResult pack_conversions(mlir::func::FuncOp kernel);

/// Gives shared buffers their addresses, and puts barriers between their writes and reads.
mlir::LogicalResult place_shared_memory(mlir::func::FuncOp kernel);

/// Lets the kernel overlap its neighbours in the stream as far as its memory accesses allow.
mlir::LogicalResult place_launch_waits(mlir::func::FuncOp kernel);

/// Replaces the kernel by an emitc.func with the parameters that it uses.
mlir::LogicalResult lower_to_emitc(mlir::func::FuncOp kernel);

/// Joins the operations of an emitc.func into C expressions, so that few values need a variable.
void form_expressions(mlir::Operation* function);

/// Adds all the passes before lower_to_emitc.
void add_thread_lowering(mlir::OpPassManager& passes);
void add_emitc_lowering(mlir::OpPassManager& passes);

/// Makes the passes known by name, for tilecast-opt.
void register_passes();

}  // namespace tilecast::tile
