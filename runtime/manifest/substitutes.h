// Where nothing can be compiled, a call takes a packed kernel that is valid for it, if not the
// best.
#pragma once

#include <span>

#include "runtime/device/device.h"

namespace tilecast::runtime {

/// The first of `ranked`, which is not empty; or, if that is in no pack and cannot be compiled, the
/// first that is in one.
codegen::GemmSchedule first_usable_schedule(Device& device, const codegen::KernelSpec& product,
                                            std::span<const codegen::GemmSchedule> ranked);

/// codegen::resolve(); or, likewise, the packed kernel of another row count that suits this one.
codegen::KernelSpec resolve_or_substitute(Device& device, const codegen::KernelSpec& spec);

}  // namespace tilecast::runtime
