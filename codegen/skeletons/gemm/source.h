// Puts a GEMM's kernel together from its main loop and what fills its slots.
#pragma once

#include "codegen/codegen.h"
#include "codegen/skeletons/gemm/epilogue_call.h"

namespace tilecast::codegen {

/// `loop_program` is the lowered decode or promote. The source lacks its heading and the
/// primitives.
GeneratedKernel gemm_kernel(const KernelSpec& spec, std::string_view loop_program,
                            const Epilogue& epilogue);

}  // namespace tilecast::codegen
