// Where a plan's steps meet tuning.
#include "codegen/user/user_program.h"
#include "runtime/plan/gemm_choice.h"
#include "runtime/plan/hooks.h"
#include "runtime/plan/plan.h"
#include "runtime/tuning/candidates.h"
#include "runtime/tuning/choices.h"
#include "runtime/tuning/scratch.h"
#include "runtime/tuning/session.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;

bool is_tunable(const Step& step) {
  return !has_schedule(step.spec) && step.members.empty() && !step.spec.gemm.is_fed() &&
         step.spec.gemm.batches != codegen::Batches::along_k &&
         (step.is_gemm() || runtime::is_tunable(step.spec));
}

/// It must not run on made-up operands.
bool may_trap(const Step& step) {
  return step.spec.operation == codegen::Operation::program &&
         codegen::find_program(step.spec.program)->asserts();
}

TuningSizes sizes_of(const Step& step) {
  const Domain& domain = step.domain;
  if (!step.is_gemm()) {
    return {.rows = domain.widths_vary ? domain.elements() : domain.whole.rows,
            .batches = domain.members};
  }
  const codegen::GemmProblem problem = problem_of(step);
  const codegen::Gemm& gemm = step.spec.gemm;
  const bool batched = gemm.batches != codegen::Batches::one;
  return {.rows = problem.tiles * problem.tile_size,
          .n = problem.n,
          .k = problem.k,
          .batches = batched ? problem.batches : 0,
          .tile_size = batched ? problem.tile_size : 0,
          .main_loop = static_cast<std::int64_t>(gemm.schedule.loop),
          .orientation = static_cast<std::int64_t>(gemm.schedule.orientation)};
}

/// The default first.
std::vector<KernelSpec> candidates_of(const Step& step, const KernelSpec& spec,
                                      const DeviceInfo& device) {
  if (!step.is_gemm()) return quantizer_candidates(spec);
  std::vector<KernelSpec> candidates;
  for (const codegen::GemmSchedule& schedule : untuned_schedules(step, device)) {
    candidates.emplace_back(spec).gemm.schedule = schedule;
  }
  return candidates;
}

}  // namespace

bool take_tuned_schedule(const Step& step, const DeviceInfo& device, KernelSpec& spec) {
  return is_tunable(step) && apply_choice(device, sizes_of(step), spec);
}

void tune(std::span<const Step> bound, Device& device, const Relocation& relocation,
          tilecast_stream stream) {
  TuningSession* session = TuningSession::current();
  if (session == nullptr || std::ranges::any_of(bound, may_trap)) return;
  const DeviceInfo& info = device.info();
  StepStorage storage;
  std::vector<Step> steps(bound.begin(), bound.end());
  for (Step& step : steps) storage.adopt(step, relocation);
  for (std::size_t i = 0; i < steps.size(); ++i) {
    KernelSpec spec = steps[i].spec;
    spec.target = info.target;
    const TuningSizes sizes = sizes_of(steps[i]);
    if (!is_tunable(steps[i]) || !session->should_tune(info, spec, sizes, stream)) continue;
    Trial trial{candidates_of(steps[i], spec, info), sizes, CallMemory(steps), {}};
    if (steps[i].is_gemm() && !leave_out_padding(trial.memory, steps[i], device, stream)) continue;
    // The others run as they will afterwards.
    Kernels kernels = find_kernels(steps, device, nullptr);
    trial.launch = [&](const KernelSpec& candidate, const Kernel& kernel,
                       std::span<const Move> moves, tilecast_stream own_stream) {
      kernels.specs[i] = candidate;
      kernels.loaded[i] = &kernel;
      launch(steps, kernels, device, {moves}, own_stream);
    };
    session->tune(std::move(trial), device, stream);
  }
}

}  // namespace tilecast::runtime
