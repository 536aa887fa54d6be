// Where nothing can be compiled, a call takes a packed kernel that is valid for it.
#include "codegen/skeletons/gemm/schedules.h"
#include "runtime/jit/kernel_build.h"
#include "runtime/manifest/presets.h"
#include "runtime/pack/loaded.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;

/// `candidates` gives specs, the best first.
std::optional<KernelSpec> packed_substitute(Device& device, const KernelSpec& resolved,
                                            const auto& candidates) {
  if (is_packed(resolved)) return std::nullopt;
  for (const KernelSpec& candidate : candidates()) {
    const KernelSpec substitute = codegen::resolve(candidate);
    if (!is_packed(substitute)) continue;
    if (may_compile(device)) break;
    log(LogLevel::info, "no pack has '{}'; taking '{}'", to_text(resolved), to_text(substitute));
    return substitute;
  }
  return std::nullopt;
}

}  // namespace

codegen::GemmSchedule first_usable_schedule(Device& device, const KernelSpec& gemm,
                                            std::span<const codegen::GemmSchedule> ranked) {
  if (loaded_packs().empty()) return ranked.front();
  KernelSpec best = gemm;
  best.gemm.schedule = ranked.front();
  const auto substitute = packed_substitute(device, codegen::resolve(best), [&] {
    std::vector<KernelSpec> candidates;
    for (const auto& schedule : ranked) candidates.emplace_back(gemm).gemm.schedule = schedule;
    // A pack that was made for few rows may have only kernels that split k.
    if (gemm.gemm.batches != codegen::Batches::one) return candidates;
    for (const auto& schedule : candidate_gemm_schedules(gemm, 1)) {
      if (schedule.splits != 1) candidates.emplace_back(gemm).gemm.schedule = schedule;
    }
    return candidates;
  });
  return substitute.value_or(best).gemm.schedule;
}

bool is_available(Device& device, const KernelSpec& spec) {
  return loaded_packs().empty() || is_packed(codegen::resolve(spec)) || may_compile(device);
}

KernelSpec resolve_or_substitute(Device& device, const KernelSpec& spec) {
  const KernelSpec resolved = codegen::resolve(spec);
  // These are launched as their specs say.
  const bool fixed = spec.operation == codegen::Operation::gemm ||
                     spec.operation == codegen::Operation::route ||
                     spec.operation == codegen::Operation::repack;
  if (fixed || spec.schedule != codegen::Schedule() || loaded_packs().empty()) return resolved;
  const auto substitute = packed_substitute(device, resolved, [&] {
    std::vector<KernelSpec> forms = row_forms(spec, {});
    std::erase_if(forms, [&](const KernelSpec& form) {
      return (spec.wide && !form.wide) || form.row_align > spec.row_align;
    });
    return forms;
  });
  return substitute.value_or(resolved);
}

}  // namespace tilecast::runtime
