// Gives a GEMM's spec its one canonical form.
#pragma once

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// resolve(), for Operation::gemm.
KernelSpec resolve_gemm(const KernelSpec& spec);

}  // namespace tilecast::codegen
