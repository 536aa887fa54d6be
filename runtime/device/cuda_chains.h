// Runs the kernels of one call as a CUDA graph, which costs the host a third of three launches.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <span>

#include "runtime/device/cuda_driver.h"
#include "runtime/device/device.h"

namespace tilecast::runtime {

/// Thread-safe. It never waits for a thread, and allocates nothing after its construction.
class CudaChains {
 public:
  explicit CudaChains(const Driver& api) : api_(api) {}

  /// Takes a node for each kernel, named by `kern`, and needs the GPU's context to be current.
  /// Gives false if it has launched nothing.
  bool launch(std::span<CUDA_KERNEL_NODE_PARAMS> kernels, CUstream stream);

 private:
  /// A graph's launches wait for each other, so streams cannot share one.
  struct Key {
    unsigned long long stream = 0;
    std::array<CUkernel, max_chain_length> kernels{};
    bool operator==(const Key&) const = default;
  };

  /// Its graph is never destroyed: the context that owns it may be gone.
  struct Chain {
    Key key;
    std::uint64_t calls = 0;
    CUgraphExec graph = nullptr;
    std::array<CUgraphNode, max_chain_length> nodes{};
    std::array<CUfunction, max_chain_length> functions{};
  };

  struct Bucket {
    std::atomic_flag taken;
    std::array<Chain, 4> chains;

    /// Null once graphs of other keys fill the bucket.
    Chain* find_or_add(const Key& key);
  };

  [[nodiscard]] bool is_of_whole_current_context(CUstream stream) const;
  void build(Chain& chain, std::span<CUDA_KERNEL_NODE_PARAMS> kernels) const;
  bool update(const Chain& chain, std::span<CUDA_KERNEL_NODE_PARAMS> kernels) const;

  const Driver& api_;
  std::array<Bucket, 256> buckets_;
};

}  // namespace tilecast::runtime
