// What a product does with its sums, as a tile program.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// Its tile is one step of the main loop's output, in the layout that the tensor cores leave.
void build_epilogue(const KernelSpec& spec, mlir::ModuleOp module);

}  // namespace tilecast::codegen
