// What users are told when a kernel is in no pack, and cannot be compiled.
#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/manifest/lines.h"
#include "runtime/pack/loaded.h"
#include "runtime/plan/hooks.h"

namespace tilecast::runtime {
namespace {

std::string why_not(const Pack& pack, const std::string& target) {
  if (!pack.is_current()) return pack.staleness();
  const std::set<std::string> targets = pack.targets();
  if (targets.contains(target) || targets.empty()) return pack.name() + " lacks the kernel";
  return fmt::format("{} is for {}, not for {}", pack.name(), fmt::join(targets, " and "), target);
}

}  // namespace

std::string advice_on_miss(std::span<const codegen::KernelSpec> specs, const Plan* plan) {
  const std::string target = specs.front().target.name();
  std::vector<std::string> reasons;
  for (const Pack* pack : loaded_packs()) reasons.push_back(why_not(*pack, target));
  if (reasons.empty()) reasons.emplace_back("No pack is loaded; TILECAST_PACK can name one");
  std::vector<std::string> lines;
  const std::string layer = plan == nullptr ? "" : layer_line(*plan);
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (is_packed(codegen::resolve(specs[i]))) continue;
    std::string line = layer;
    if (plan == nullptr) {
      line = kernel_line(specs[i]);
    } else if (layer.empty()) {
      line = step_line(specs[i].gemm.is_fed() ? plan->fused[i] : plan->steps[i], *plan);
    }
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }
  return fmt::format(
      "{}.\nTo run from a pack, add this to its manifest, and build it with --arch {}:\n{}",
      fmt::join(reasons, ".\n"), target, fmt::join(lines, "\n"));
}

}  // namespace tilecast::runtime
