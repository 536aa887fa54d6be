#pragma once

#include "codegen/spec/kernel_spec.h"
#include "tilecast/kernels.h"

namespace tilecast::runtime {

/// Gives the caller a copy of `text` that tilecast_bytes_free() frees. `size` may be null.
void hand_over(const std::string& text, char** bytes, size_t* size);

/// Does the work of tilecast_emit() for a resolved spec.
void emit_kernel(const codegen::KernelSpec& spec, tilecast_stage stage, char** bytes, size_t* size);

}  // namespace tilecast::runtime
