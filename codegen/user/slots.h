// Users' programs in a GEMM's slots: epilogues and decoders. All of this throws SpecError.
#pragma once

#include "codegen/programs/builder.h"
#include "codegen/user/user_program.h"

namespace tilecast::codegen {

/// Finds what kind of program a parsed function is, and checks that it can be that.
SlotFacts check_slot(mlir::func::FuncOp kernel);

/// Adds the epilogue that `gemm` names to `p`, and gives its result.
Tile inline_epilogue(Program& p, const KernelSpec& gemm, llvm::ArrayRef<Tile> accumulators);

/// Fills the empty `module` with the decoder that `gemm` names.
void build_user_decoder(const KernelSpec& gemm, mlir::ModuleOp module);

}  // namespace tilecast::codegen
