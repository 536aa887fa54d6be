#include "runtime/pack/loaded.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "runtime/support/environment.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

/// Nodes are only added, so readers need no lock.
struct Node {
  Pack pack;
  const Node* earlier;
};

constinit std::atomic<const Node*> newest{nullptr};
constinit std::atomic<bool> has_read_environment{false};
constinit std::mutex writers;

/// The caller holds `writers`.
void add(Pack pack) {
  const Node* last = newest;
  for (const Node* node = last; node != nullptr; node = node->earlier) {
    if (node->pack.archive().checksum() == pack.archive().checksum()) return;
  }
  const std::string tuning = pack.tuning_text();
  try {
    add_tuning(tuning);
  } catch (const Error& error) {
    fail(error.status, "cannot use the tuning choices of {}: {}", pack.name(), error.what());
  }
  if (!pack.is_current()) log(LogLevel::warn, "{}", pack.staleness());
  log(LogLevel::info, "opened {}, which has {} kernels", pack.name(),
      pack.archive().entries(block_kind::kernel).size());
  newest = new Node{std::move(pack), last};
  ++choice_generation;
}

[[gnu::cold, gnu::noinline]] void read_environment() try {
  const TraceRange range("open packs");
  const std::scoped_lock lock(writers);
  if (has_read_environment) return;
  for (const auto& path : environment_paths("TILECAST_PACK")) add(Pack(Archive::from_file(path)));
  has_read_environment = true;
} catch (const Error& error) {
  fail(error.status, "TILECAST_PACK, whose paths are separated by ':': {}", error.what());
}

}  // namespace

void load_environment_packs() {
  if (!has_read_environment) read_environment();
}

void load_pack(Pack pack) {
  load_environment_packs();
  const std::scoped_lock lock(writers);
  add(std::move(pack));
}

std::vector<const Pack*> loaded_packs() {
  load_environment_packs();
  std::vector<const Pack*> packs;
  for (const Node* node = newest; node != nullptr; node = node->earlier) {
    packs.push_back(&node->pack);
  }
  std::ranges::reverse(packs);
  return packs;
}

std::vector<const KernelSource*> kernel_sources() {
  const std::vector<const Pack*> packs = loaded_packs();
  return {packs.begin(), packs.end()};
}

bool is_packed(const codegen::KernelSpec& resolved) {
  const std::string spec = codegen::to_text(resolved);
  return std::ranges::any_of(loaded_packs(),
                             [&](const Pack* pack) { return pack->has_kernel(spec); });
}

}  // namespace tilecast::runtime
