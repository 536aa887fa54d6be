// From a spec to a kernel that can be launched: memory, then packs, then disk, then the compiler.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "codegen/codegen.h"
#include "runtime/device/device.h"

namespace tilecast::runtime {

inline constexpr std::int64_t max_blocks = (std::int64_t{1} << 31) - 1;

/// Lives until the process ends.
struct Kernel {
  using Parameters = std::array<void*, codegen::max_parameters>;

  std::string spec_text;
  codegen::LaunchDescription description;
  std::unique_ptr<LoadedKernel> loaded;

  /// Refuses a grid that is too large. launch() does too, but maybe after other launches.
  void check_grid(std::int64_t blocks) const;

  /// Picks this kernel's parameters. Each of `arguments` holds a value in its low bytes.
  void point_at(std::span<std::uint64_t> arguments, Parameters& parameters) const;

  void launch(std::int64_t blocks, std::span<std::uint64_t> arguments,
              tilecast_stream stream) const;

  /// Takes the address of each parameter's value. `rows` is for the log.
  void launch(std::int64_t blocks, void** parameters, std::uint64_t rows,
              tilecast_stream stream) const;
};

/// Finds the kernel for each of `specs`, which need not be resolved but name the device's target,
/// and builds those that are missing side by side. A warm call takes no lock and allocates nothing.
void find_kernels(Device& device, std::span<const codegen::KernelSpec> specs,
                  std::span<const Kernel*> kernels);

}  // namespace tilecast::runtime
