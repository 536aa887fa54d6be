#pragma once

#include "codegen/spec/kernel_spec.h"
#include "tilecast/kernels.h"

namespace tilecast::runtime {

/// Does the work of tilecast_emit() for a resolved spec.
void emit_kernel(const codegen::KernelSpec& spec, tilecast_stage stage, char** bytes, size_t* size);

}  // namespace tilecast::runtime
