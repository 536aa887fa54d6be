// Which schedule runs a GEMM.
#pragma once

#include <vector>

#include "codegen/skeletons/gemm/schedules.h"
#include "runtime/plan/plan.h"

namespace tilecast::runtime {

/// With the SMs of an H100.
codegen::GemmProblem problem_of(const Step& gemm);

/// Those that the step's main loop and orientation allow, the cost model's best first. Never empty.
std::vector<codegen::GemmSchedule> untuned_schedules(const Step& gemm, const DeviceInfo& device);
/// The step's own schedule, the tuned one or the default. Allocates only for a problem that this
/// thread has not seen lately.
codegen::GemmSchedule choose_schedule(const Step& gemm, const DeviceInfo& device);

/// Refuses a main loop that the device lacks, under the name of the config's `option`.
void check_has_loop(codegen::MainLoop loop, const DeviceInfo& device, const char* option);

/// Whether one of a plan's fused steps has few enough rows, and can run on `target`.
bool fused_step_fits(const Step& gemm, const codegen::Target& target);
/// Whether they all do, and their kernels are packed or can be compiled.
bool runs_fused(const Plan& plan, const DeviceInfo& device);

}  // namespace tilecast::runtime
