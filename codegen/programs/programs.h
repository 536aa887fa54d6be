// The built-in programs.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// Adds the kernel of a resolved `spec` to `module`.
void build_program(const KernelSpec& spec, mlir::ModuleOp module);

}  // namespace tilecast::codegen
