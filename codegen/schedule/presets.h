// From a spec to what the scheduler takes. A user's program has its needs in its signature. A
// built-in one states them here, so that its line is known without MLIR; generation checks them.
#pragma once

#include "codegen/schedule/schedules.h"

namespace tilecast::codegen {

/// Whether the kernel touches only a number or two for each member, whatever the tensor's shape.
bool is_scalar(const KernelSpec& spec);

/// Whether a built-in kernel reads or writes a whole matrix transposed.
bool transposes(const KernelSpec& spec);

Needs needs_of(const KernelSpec& spec);
Aim aim_of(const KernelSpec& spec, const Needs& needs);

}  // namespace tilecast::codegen
