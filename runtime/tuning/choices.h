// The tuned schedules that this process knows, and those that a pack should carry. Needs no MLIR.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/tuning/format.h"

namespace tilecast::runtime {

/// The resolved specs that calls of `request`, on its target, may ask for once `choices` apply: for
/// any card and sizes, without repeats. Whatever schedule `request` has plays no part.
std::vector<codegen::KernelSpec> tuned_specs(std::span<const Choice> choices,
                                             const codegen::KernelSpec& request);

/// Makes the user's own choices apply from now on, in place of any before them.
void add_own_choices(std::span<const Choice> choices);

/// Those that may apply to `device`.
std::vector<Choice> choices_for(const DeviceInfo& device);

/// Gives `spec` the schedule that was tuned for it, if that can run it and is packed or can be
/// compiled, and says whether it did. `sizes` has the call's own rows. The first call reads the
/// tuning file; a warm one takes no lock and allocates nothing.
bool apply_choice(const DeviceInfo& device, const TuningSizes& sizes, codegen::KernelSpec& spec);

}  // namespace tilecast::runtime
