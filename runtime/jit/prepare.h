// Compiling ahead.
#pragma once

#include "runtime/device/device.h"

namespace tilecast::runtime {

/// Does all of find_kernels() that touches no context, so that any thread can do it.
void prepare_kernel(Device& device, const codegen::KernelSpec& spec);

}  // namespace tilecast::runtime
