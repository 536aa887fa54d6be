// From a spec to a kernel that can be launched: memory, then packs, then disk, then the compiler.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "codegen/codegen.h"
#include "runtime/device/device.h"
#include "tilecast/kernels.h"

namespace tilecast::runtime {

inline constexpr std::int64_t max_blocks = (std::int64_t{1} << 31) - 1;

/// Lives until the process ends.
struct Kernel {
  std::string spec_text;
  codegen::LaunchDescription description;
  std::unique_ptr<LoadedKernel> loaded;
};

/// Finds the kernel for each of `specs`, which need not be resolved but name the device's target,
/// and builds those that are missing side by side. A warm call takes no lock and allocates nothing.
void find_kernels(Device& device, std::span<const codegen::KernelSpec> specs,
                  std::span<const Kernel*> kernels);

/// Does all of that which touches no context, so that any thread can do it.
void prepare_kernel(Device& device, const codegen::KernelSpec& spec);

inline constexpr int counter_count = TILECAST_COUNTER_COMPILE_MICROSECONDS + 1;

/// What the JIT has done since the process started.
inline std::atomic<std::int64_t>& counter(tilecast_counter which) {
  static constinit std::array<std::atomic<std::int64_t>, counter_count> counters{};
  return counters[which];
}

}  // namespace tilecast::runtime
