#include "runtime/jit/kernel_cache.h"

#include <xxhash.h>

#include <array>
#include <atomic>
#include <cstring>
#include <future>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "runtime/jit/hooks.h"
#include "runtime/jit/kernel_build.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;

/// Loaded kernels, by the specs that callers asked for. Nodes are only added, so readers need no
/// lock, and write nothing that other cores would have to fetch.
class WarmTable {
 public:
  const Kernel* find(const Device& device, const KernelSpec& spec) {
    for (const Node* node = bucket(device, spec).load(std::memory_order_acquire); node != nullptr;
         node = node->next) {
      if (node->device == &device && std::memcmp(&node->spec, &spec, sizeof spec) == 0) {
        return node->kernel;
      }
    }
    return nullptr;
  }

  void add(const Device& device, const KernelSpec& spec, const Kernel& kernel) {
    const std::scoped_lock lock(writers_);
    if (find(device, spec) != nullptr) return;
    std::atomic<const Node*>& head = bucket(device, spec);
    head.store(new Node{spec, &device, &kernel, head.load()}, std::memory_order_release);
  }

 private:
  struct Node {
    KernelSpec spec;
    const Device* device;
    const Kernel* kernel;
    const Node* next;
  };

  std::atomic<const Node*>& bucket(const Device& device, const KernelSpec& spec) {
    const auto seed = reinterpret_cast<std::uintptr_t>(&device);
    return buckets_[XXH3_64bits_withSeed(&spec, sizeof spec, seed) % buckets_.size()];
  }

  std::array<std::atomic<const Node*>, 8192> buckets_{};
  std::mutex writers_;
};

constinit WarmTable warm_kernels;

/// Specs that resolve to the same line share one build.
KernelBuild& build_for(Device& device, const KernelSpec& spec) {
  static std::mutex mutex;
  static auto* const builds = new std::map<std::pair<tilecast_device, std::string>, KernelBuild>;
  const KernelSpec resolved = resolve_or_substitute(device, spec);
  const std::pair key(device.info().id, codegen::to_text(resolved));
  const std::scoped_lock lock(mutex);
  return builds->try_emplace(key, device, resolved).first->second;
}

void require_supported(const DeviceInfo& info) {
  if (info.target.is_emulator() || info.target.sm >= codegen::Target::oldest_sm) return;
  fail(TILECAST_ERROR_UNSUPPORTED,
       "GPU {} ({}) has compute capability {}.{}, but 8.0 or newer is needed", info.id, info.name,
       info.target.sm / 10, info.target.sm % 10);
}

[[gnu::cold, gnu::noinline]] void build_missing(Device& device, std::span<const KernelSpec> specs,
                                                std::span<const Kernel*> kernels) {
  require_supported(device.info());
  std::vector<std::pair<std::size_t, KernelBuild*>> missing;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (kernels[i] == nullptr) missing.emplace_back(i, &build_for(device, specs[i]));
  }
  // If no thread can be started, the work is deferred to get().
  std::vector<std::future<void>> helpers;
  for (const auto& [index, build] : std::span(missing).subspan(1)) {
    helpers.push_back(
        std::async(std::launch::async | std::launch::deferred, &KernelBuild::prepare, build));
  }
  missing.front().second->prepare();
  for (std::future<void>& helper : helpers) helper.get();
  for (const auto& [index, build] : missing) {
    kernels[index] = &build->finish();
    warm_kernels.add(device, specs[index], *kernels[index]);
  }
}

}  // namespace

void find_kernels(Device& device, std::span<const KernelSpec> specs,
                  std::span<const Kernel*> kernels) {
  bool all_found = true;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    kernels[i] = warm_kernels.find(device, specs[i]);
    all_found = all_found && kernels[i] != nullptr;
  }
  if (!all_found) build_missing(device, specs, kernels);
}

void prepare_kernel(Device& device, const KernelSpec& spec) {
  require_supported(device.info());
  build_for(device, spec).prepare();
}

}  // namespace tilecast::runtime
