// The tile programs in a GEMM's slots.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// From the `codes` and `scales` of weights to an MMA's fragment, in the activations' format.
void build_decode(const KernelSpec& spec, mlir::ModuleOp module);

/// Adds a slice's `partial` accumulator to the `accumulator`. The `row_scale` is of the MMA's M
/// side, and the `column_scale` of its N side.
void build_promote(const KernelSpec& spec, mlir::ModuleOp module);

/// A warp's program for four rows of a slice of the activations, from registers to registers.
void build_feed(const KernelSpec& spec, mlir::ModuleOp module);

/// Its tile is one step of the main loop's output, in the layout that the tensor cores leave.
void build_epilogue(const KernelSpec& spec, mlir::ModuleOp module);

}  // namespace tilecast::codegen
