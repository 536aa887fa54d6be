// Tuning the plans that a manifest lists.
#include "codegen/schedule/presets.h"
#include "codegen/spec/rounding.h"
#include "codegen/spec/rules.h"
#include "runtime/manifest/manifest.h"
#include "runtime/manifest/presets.h"
#include "runtime/plan/hooks.h"
#include "runtime/support/log.h"
#include "runtime/tuning/candidates.h"
#include "runtime/tuning/random_operands.h"

namespace tilecast::runtime {
namespace {

bool is_gemm(const ManifestEntry& entry) {
  return entry.spec.operation == codegen::Operation::gemm;
}

/// Null if the line's call can be made.
const char* obstacle(const ManifestEntry& entry, const DeviceInfo& device) {
  if (!entry.serves(device.target)) return "it is for another target";
  if (entry.layer) return nullptr;
  if (is_gemm(entry)) return entry.problem.n == 0 ? "a GEMM needs its n and k" : nullptr;
  if (!is_tunable(entry.spec) || entry.spec.members == codegen::Members::list ||
      entry.spec.moe.independent) {
    return "only quantize, dequantize, amax, transpose, program, gemm and moe are tuned, and no "
           "lists";
  }
  const bool grouped = entry.spec.members == codegen::Members::grouped;
  return grouped ? "grouped tensors are tuned through the API, which knows their members" : nullptr;
}

Plan plan_of(const ManifestEntry& entry, std::int64_t count) {
  if (entry.spec.gemm.is_fed()) return {};
  if (entry.layer) {
    // The quantizers in a layer are too short to gain.
    Plan plan = preset_plan(*entry.layer, count);
    plan.steps.erase(std::ranges::remove(plan.steps, false, &Step::is_gemm).begin(),
                     plan.steps.end());
    return plan;
  }
  const codegen::KernelSpec& spec = entry.spec;
  codegen::check_ranges(spec);
  if (is_gemm(entry)) {
    codegen::GemmProblem problem = entry.problem;
    problem.tiles = codegen::ceil_div(count, problem.tile_size);
    return preset_plan(spec, problem);
  }
  // The nearest count that the kernel can take.
  std::int64_t unit = entry.given.row_align ? spec.row_align : 1;
  if (spec.hadamard) unit = tile::hadamard_size;
  if (spec.operation == codegen::Operation::program) {
    const auto program = codegen::find_program(spec.program);
    for (const codegen::Parameter& view : program->views) {
      if (view.reach.rows != 0) count = std::min(count, view.reach.rows);
    }
  }
  if (const codegen::Needs needs = needs_of(spec); needs.transposes && needs.pairs)
    unit = std::max<std::int64_t>(unit, 2);
  count = codegen::ceil_div(count, unit) * unit;
  const std::vector<codegen::KernelSpec> forms = row_forms(spec, {count, count}, entry.given);
  return forms.empty() ? Plan() : preset_plan(forms.front(), count);
}

void tune_plan(Plan plan, Device& device) {
  for (Step& step : plan.steps) step.spec.target = device.info().target;
  const std::span steps(plan.steps.data(), plan.steps.size());
  const DeviceMemory workspace(device, std::max<std::size_t>(plan.workspace_size, 1));
  const Move to_workspace{workspace_start, plan.workspace_size,
                          std::bit_cast<std::uintptr_t>(workspace.data()) - workspace_start};
  // A GEMM is timed alone.
  const std::size_t together = std::ranges::any_of(steps, &Step::is_gemm) ? 1 : steps.size();
  for (std::size_t first = 0; first < steps.size(); first += together) {
    RandomOperands operands(device);
    operands.bind(steps.subspan(first, together));
    tune(steps.subspan(first, together), device, {{}, to_workspace}, nullptr);
  }
}

/// The last count of each bucket.
std::vector<std::int64_t> counts_of(const ManifestEntry& entry, const DeviceInfo& device) {
  CountRange range = entry.counts.value_or(CountRange());
  if (range.last == CountRange::unbounded) {
    range.last = std::max<std::int64_t>(range.first, device.target.is_emulator() ? 4 : 16384);
  }
  std::vector<std::int64_t> counts;
  for (std::int64_t count = range.first; count <= range.last; count = counts.back() + 1) {
    counts.push_back(std::min(row_bucket(count), range.last));
  }
  return counts;
}

}  // namespace

void tune_manifest(std::string_view manifest, std::string_view name, Device& device) {
  const DeviceInfo& info = device.info();
  std::vector<ManifestEntry> entries;
  std::size_t warned_line = 0;
  for (ManifestEntry& entry : parse_manifest(manifest, name)) {
    if (const char* reason = obstacle(entry, info)) {
      if (std::exchange(warned_line, entry.line) == entry.line) continue;
      log(LogLevel::warn, "{}:{}: not tuned: {}", name, entry.line, reason);
      continue;
    }
    entry.spec.target = info.target;
    entry.drop_schedule();
    entries.push_back(std::move(entry));
  }
  const auto programs = load_programs(entries, name);
  // A bad line is found before any is timed.
  for (const ManifestEntry& entry : entries) {
    blame_line(name, entry.line, [&] {
      for (const Step& step : plan_of(entry, counts_of(entry, info).front()).steps) {
        codegen::resolve(step.spec);
      }
    });
  }
  for (const ManifestEntry& entry : entries) {
    for (const std::int64_t count : counts_of(entry, info)) {
      blame_line(name, entry.line, [&] { tune_plan(plan_of(entry, count), device); });
    }
  }
}

}  // namespace tilecast::runtime
