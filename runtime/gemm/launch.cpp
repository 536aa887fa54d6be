// From a checked GEMM to its steps.
#include <algorithm>
#include <array>

#include "runtime/gemm/gemm_call.h"
#include "runtime/plan/gemm_choice.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::GemmSchedule;
using codegen::MainLoop;
using codegen::Orientation;

GemmSchedule numbered_schedule(std::int64_t number, const char* option, const Step& step,
                               const DeviceInfo& device) {
  const std::optional<GemmSchedule> schedule = codegen::gemm_schedule_numbered(number);
  if (!schedule) {
    refuse("config.{} is {}, which is no schedule's number; tilecast_gemm_schedules lists some",
           option, number);
  }
  const GemmSchedule asked = step.spec.gemm.schedule;
  const bool other_loop = asked.loop != MainLoop::any && asked.loop != schedule->loop;
  if (other_loop ||
      (asked.orientation != Orientation::any && asked.orientation != schedule->orientation)) {
    refuse("config.{} is {}, which disagrees with config.{}; leave either automatic", option,
           number, other_loop ? "main_loop" : "orientation");
  }
  check_has_loop(schedule->loop, device, option);
  codegen::KernelSpec spec = step.spec;
  spec.target = device.target;
  spec.gemm.schedule = *schedule;
  if (const char* defect = gemm_schedule_defect(spec, step.sizes.tile_size)) {
    refuse(
        "config.{} is {}, which cannot run this GEMM: {}; tilecast_gemm_schedules lists some that "
        "can",
        option, number, defect);
  }
  return *schedule;
}

}  // namespace

Device& queried_device(const GemmCall& gemm) {
  const std::array tensors{gemm.activations, gemm.weights, gemm.output};
  for (const NamedTensor tensor : tensors) {
    if (tensor->device != TILECAST_DEVICE_AUTO) return get_device(tensor->device);
  }
  for (const NamedTensor tensor : tensors) {
    const void* address = tensor[TILECAST_SLOT_DATA]->data;
    const bool is_own = std::bit_cast<std::uintptr_t>(address) >= workspace_start;
    if (address == nullptr || is_own || emulator_requested()) continue;
    if (const std::optional<tilecast_device> gpu = gpu_holding(address)) return get_device(*gpu);
  }
  return get_device(TILECAST_DEVICE_AUTO);
}

Step& add_steps(Plan& plan, const GemmCall& gemm, const DeviceInfo& device,
                const char* schedule_option) {
  if (gemm.quantization) add_step(plan, gemm.quantization->job);
  if (gemm.dequantization) add_step(plan, *gemm.dequantization);
  if (gemm.repacking) add_step(plan, *gemm.repacking);
  Step& step = plan.add(gemm.spec, {}, gemm.call);
  step.sizes = gemm.sizes;
  step.scalars = {gemm.call.scalars.data(), gemm.call.scalars.size()};
  if (gemm.config.programs) plan.program = gemm.config.programs;
  if (gemm.spec.gemm.batches == codegen::Batches::host) {
    step.batch_rows = {gemm.batch_rows, gemm.sizes.batches};
  }
  const Config& config = gemm.config;
  GemmSchedule& schedule = step.spec.gemm.schedule;
  schedule.loop = static_cast<MainLoop>(config.main_loop);
  // Where only one orientation is possible, the config's does not count.
  if (needed_orientation(step.spec) == Orientation::any) {
    schedule.orientation = static_cast<Orientation>(config.orientation);
  }
  if (schedule_option != nullptr && config.gemm_schedule >= 0) {
    schedule = numbered_schedule(config.gemm_schedule, schedule_option, step, device);
  }
  return step;
}

void launch(GemmCall& gemm, tilecast_stream stream) {
  if (gemm.empty()) return;
  Plan plan;
  plan.need_workspace(gemm.workspace_size(), gemm.config, gemm.call);
  Device& device = gemm.call.device(stream);
  gemm.place_converted(workspace_start);
  const Step& step = add_steps(plan, gemm, device.info(), "gemm_schedule");
  if (gemm.quantization && !is_paired(step.spec.output) && step.scalars.empty() &&
      can_feed(step, &plan.steps.front())) {
    feed_from(plan.fused.emplace_back(step), plan.steps.front());
  }
  run(plan, device, stream);
}

}  // namespace tilecast::runtime
