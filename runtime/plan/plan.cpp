#include "runtime/plan/plan.h"

#include <bit>

#include "runtime/plan/gemm_choice.h"
#include "runtime/plan/hooks.h"
#include "runtime/plan/kept_plan.h"
#include "runtime/support/finally.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

constexpr std::size_t part_alignment = 128;

/// The memory goes back once the work that is on the stream by now is done.
void give_back(Device& device, void* memory, tilecast_stream stream) try {
  if (memory != nullptr) device.give_back(memory, stream);
} catch (const Error& error) {
  log(LogLevel::warn, "{}", error.what());
}

/// A GEMM is timed alone, on the tables that the steps before it have written.
void launch_and_tune(std::span<const Step> steps, const Kernels& kernels, Device& device,
                     const Relocation& relocation, tilecast_stream stream) {
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i].is_gemm()) tune(steps.subspan(i, 1), device, relocation, stream);
    launch(steps.subspan(i, 1), {{kernels.specs[i]}, {kernels.loaded[i]}}, device, relocation,
           stream);
  }
}

}  // namespace

std::size_t padded_part(std::size_t bytes) {
  return (bytes + part_alignment - 1) / part_alignment * part_alignment;
}

std::size_t workspace_bytes(std::size_t bytes) { return bytes == 0 ? 0 : part_alignment + bytes; }

Step& Plan::add(const codegen::KernelSpec& spec, const Domain& domain, const Call& call) {
  return steps.emplace_back(spec, domain, call.arguments, call.buffers());
}

void Plan::add_fill(Place place, std::int64_t rows, std::int64_t bytes, const Call& call) {
  fills.emplace_back(codegen::KernelSpec(), Domain{{rows, bytes}}, Arguments(), call.buffers())
      .arguments.set(operands::output, place);
}

void Plan::need_workspace(std::size_t bytes, const Config& config, Call& call) {
  workspace_size = bytes;
  if (config.workspace == nullptr || bytes == 0) return;
  const NamedSlot supplied = NamedTensor(config.workspace, "config.workspace")[TILECAST_SLOT_DATA];
  if (!supplied->dense()) {
    refuse("{} has row_stride {}, but must be dense", supplied.name(), supplied->row_stride());
  }
  const std::size_t found = bytes_of(supplied->dtype, supplied->elements());
  if (found < bytes) {
    refuse("{} has {} bytes, but this call needs {}", supplied.name(), found, bytes);
  }
  call.include(Matrix(supplied), Access::scratch, 1);
  workspace = call.buffers().back();
}

Kernels find_kernels(std::span<const Step> steps, Device& device, const Plan* plan) {
  const DeviceInfo& info = device.info();
  Kernels kernels;
  for (const Step& step : steps) {
    codegen::KernelSpec& spec = kernels.specs.emplace_back(step.spec);
    spec.target = info.target;
    if (step.is_gemm()) {
      spec.gemm.schedule = choose_schedule(step, info);
    } else if (any_choices()) {
      take_tuned_schedule(step, info, spec);
    }
  }
  kernels.loaded.resize(steps.size());
  const std::span specs(kernels.specs.data(), steps.size());
  explain_misses(specs, plan,
                 [&] { find_kernels(device, specs, {kernels.loaded.data(), steps.size()}); });
  return kernels;
}

void run(const Plan& plan, Device& device, tilecast_stream stream, std::span<const Move> moves,
         const Kernels* known) {
  const bool fused = known != nullptr ? known->fused : runs_fused(plan, device.info());
  const auto steps = fused ? std::span(plan.fused.data(), plan.fused.size())
                           : std::span(plan.steps.data(), plan.steps.size());
  record(plan);
  Relocation relocation{moves};
  void* borrowed = nullptr;
  const Finally release([&] { give_back(device, borrowed, stream); });
  if (plan.workspace_size != 0) {
    if (!plan.workspace) borrowed = device.borrow(plan.workspace_size, stream);
    const std::uint64_t address = plan.workspace ? relocation(plan.workspace->address)
                                                 : std::bit_cast<std::uintptr_t>(borrowed);
    relocation.workspace = {workspace_start, plan.workspace_size,
                            padded_part(address) - workspace_start};
  }
  const bool tunes_gemms = any_tuning() && std::ranges::any_of(steps, &Step::is_gemm);
  // Other kernels overlap, so they are timed together.
  if (any_tuning() && !tunes_gemms) tune(steps, device, relocation, stream);
  const bool finds = known == nullptr || any_tuning();
  Kernels found = finds ? find_kernels(steps, device, &plan) : Kernels();
  found.fused = fused;
  const Kernels& kernels = finds ? found : *known;

  for (const Step& fill : plan.fills) {
    const auto [address, pitch] = fill.arguments.place(operands::output);
    const auto [rows, bytes] = fill.domain.whole;
    if (!only_prepares()) {
      device.fill(std::bit_cast<void*>(relocation(address)), 0, bytes, rows, pitch, stream);
    }
  }
  (tunes_gemms ? launch_and_tune : launch)(steps, kernels, device, relocation, stream);
  if (KeptPlan* kept = KeptPlan::being_made()) kept->add(plan, device, kernels, moves);
}

}  // namespace tilecast::runtime
