#include "runtime/pack/miss.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "runtime/manifest/manifest.h"
#include "runtime/pack/loaded.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

std::string why_not(const Pack& pack, const std::string& target) {
  if (!pack.is_current()) return pack.staleness();
  const std::set<std::string> targets = pack.targets();
  if (targets.contains(target) || targets.empty()) return pack.name() + " lacks the kernel";
  return fmt::format("{} is for {}, not for {}", pack.name(), fmt::join(targets, " and "), target);
}

std::string advice_on_miss(std::span<const codegen::KernelSpec> specs) {
  const std::string target = specs.front().target.name();
  std::vector<std::string> reasons;
  for (const Pack* pack : loaded_packs()) reasons.push_back(why_not(*pack, target));
  if (reasons.empty()) reasons.emplace_back("No pack is loaded; TILECAST_PACK can name one");
  std::vector<std::string> lines;
  for (const codegen::KernelSpec& spec : specs) {
    if (is_packed(codegen::resolve(spec))) continue;
    std::string line = manifest_line(spec);
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
  }
  return fmt::format(
      "{}.\nTo run from a pack, add this to its manifest, and build it with --arch {}:\n{}",
      fmt::join(reasons, ".\n"), target, fmt::join(lines, "\n"));
}

}  // namespace

void explain_misses(std::span<const codegen::KernelSpec> specs, const std::function<void()>& find) {
  try {
    find();
  } catch (const Error& error) {
    if (error.status != TILECAST_ERROR_UNAVAILABLE) throw;
    fail(error.status, "{}\n{}", error.what(), advice_on_miss(specs));
  }
}

}  // namespace tilecast::runtime
