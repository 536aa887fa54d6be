// The schedules that a trial tries, and their kernels.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "runtime/jit/kernel_cache.h"

namespace tilecast::runtime {

/// False if `step`, which builds a kernel, fails in a way that only its schedule is to blame for.
bool schedule_builds(const std::function<void()>& step);

/// Whether tuning chooses the schedule of this kernel, which is no GEMM.
bool is_tunable(const codegen::KernelSpec& spec);

/// `spec`, which has no schedule, with each that is worth trying: its default first.
std::vector<codegen::KernelSpec> quantizer_candidates(const codegen::KernelSpec& spec);

/// Compiles them side by side. Null for one that the generator or the card refuses, unless it is
/// the first.
std::vector<const Kernel*> build_candidates(Device& device,
                                            std::span<const codegen::KernelSpec> specs);

/// Loads the kernel as a call would. False if the generator or the card refuses its schedule.
bool try_loading(Device& device, const codegen::KernelSpec& spec);

}  // namespace tilecast::runtime
