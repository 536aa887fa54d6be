// What finding a kernel asks of the folders above, which define these functions.
#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/device/device.h"
#include "runtime/jit/cache_entry.h"

namespace tilecast::runtime {

/// Kernels that were compiled ahead: a pack.
class KernelSource {
 public:
  virtual ~KernelSource() = default;
  [[nodiscard]] virtual const std::string& name() const = 0;
  [[nodiscard]] virtual std::optional<CompiledKernel> kernel(std::string_view spec) const = 0;
};

/// In the order in which they are tried. Throws if one that TILECAST_PACK lists cannot be opened.
std::vector<const KernelSource*> kernel_sources();

// Where nothing can be compiled, a call takes a packed kernel that is valid for it, if not the
// best.
/// codegen::resolve(), or the packed kernel of another row count that suits this one.
codegen::KernelSpec resolve_or_substitute(Device& device, const codegen::KernelSpec& spec);
/// The first of `ranked`, which is not empty, or the first that is in a pack.
codegen::GemmSchedule first_usable_schedule(Device& device, const codegen::KernelSpec& gemm,
                                            std::span<const codegen::GemmSchedule> ranked);

/// False if packs are loaded, but none has the kernel and it cannot be compiled.
bool is_available(Device& device, const codegen::KernelSpec& spec);

/// Grows whenever a new pack or tuning result may change which kernel a call takes.
inline constinit std::atomic<std::uint64_t> choice_generation{0};

}  // namespace tilecast::runtime
