#include "runtime/tuning/listed_calls.h"

#include "codegen/spec/request.h"
#include "runtime/support/log.h"
#include "runtime/tuning/candidates.h"
#include "runtime/tuning/format.h"

namespace tilecast::runtime {
namespace {

bool is_product(const ManifestEntry& entry) {
  return entry.spec.operation == codegen::Operation::gemm;
}

/// Null if the line's call can be made.
const char* obstacle(const ManifestEntry& entry, const DeviceInfo& device) {
  if (!entry.serves(device.target)) return "it is for another target";
  if (entry.layer) return nullptr;
  if (is_product(entry)) return entry.problem.n == 0 ? "a product needs its n and k" : nullptr;
  if (!is_tunable(entry.spec) || entry.spec.members == codegen::Members::list ||
      entry.spec.moe.independent) {
    return "only quantize, dequantize, amax, transpose, gemm and moe are tuned, and no lists";
  }
  const bool grouped = entry.spec.members == codegen::Members::grouped;
  return grouped ? "grouped tensors are tuned through the API, which knows their members" : nullptr;
}

/// Checks a line's spec, and fills in all but its schedule.
codegen::KernelSpec call_of(const codegen::KernelSpec& given) {
  codegen::KernelSpec last_kernel = given;
  if (given.operation == codegen::Operation::quantize && given.group > 0) {
    if (prologue_runs_alone(given)) last_kernel.prologue = {};
    if (columnwise_runs_alone(given)) last_kernel.rowwise = false;
  }
  codegen::resolve(last_kernel);
  codegen::KernelSpec call = codegen::unscheduled(given);
  if (given.operation == codegen::Operation::gemm) {
    call.align = given.align;
    // A loop or an orientation alone is a limit, such as a config sets.
    if (given.gemm.schedule.tokens == 0) call.gemm.schedule = given.gemm.schedule;
  }
  return call;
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

void make_listed_calls(std::string_view manifest, std::string_view name, Device& device) {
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
    if (!entry.layer) blame_line(name, entry.line, [&] { entry.spec = call_of(entry.spec); });
    entries.push_back(std::move(entry));
  }
  for (const ManifestEntry& entry : entries) {
    const auto call = entry.layer ? call_layer : is_product(entry) ? call_product : call_quantizer;
    for (const std::int64_t count : counts_of(entry, info)) {
      blame_line(name, entry.line, [&] {
        RandomTensors tensors(device);
        call(entry, count, tensors);
        device.synchronize(nullptr);
      });
    }
  }
}

}  // namespace tilecast::runtime
