// Puts a product's kernel together from its main loop and its epilogue.
#pragma once

#include "codegen/codegen.h"
#include "codegen/skeletons/gemm/epilogue_call.h"

namespace tilecast::codegen {

/// The source lacks its heading and the primitives.
GeneratedKernel gemm_kernel(const KernelSpec& spec, const Epilogue& epilogue);

}  // namespace tilecast::codegen
