// The cold path of one kernel on one device.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/jit/cache_entry.h"
#include "runtime/jit/hooks.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {

/// Racing threads do each step once. A step that throws leaves nothing behind, and is tried again.
class KernelBuild {
 public:
  /// `spec` is resolved.
  KernelBuild(Device& device, const codegen::KernelSpec& spec);

  /// Reads the binary from a pack or the disk cache, or compiles it. Touches no context, so any
  /// thread can do it.
  void prepare();

  /// Prepares the binary if need be, and loads it in the calling thread's context.
  const Kernel& finish();

 private:
  enum class Origin : std::uint8_t { pack, disk, compiler };

  /// The first binary that there is after those already tried.
  void obtain_binary();
  bool read_packs(std::span<const KernelSource* const> packs);
  bool read_disk();
  void compile();
  void load();
  void pass_over(const Error& error);

  Device& device_;
  codegen::KernelSpec spec_;
  std::mutex mutex_;
  /// How far the look for a binary that loads has come.
  struct Search {
    std::size_t packs_tried = 0;
    bool disk_tried = false;
    /// Why a pack that has the kernel could not give it.
    std::optional<Error> pack_error;
  } search_;
  std::optional<CompiledKernel> compiled_;
  Origin origin_ = Origin::compiler;
  double read_milliseconds_ = 0;
  Kernel kernel_;
};

/// For any target, with or without such a device. Reads the disk cache or fills it, but looks in no
/// pack and counts nothing.
CompiledKernel compile_for_target(const codegen::KernelSpec& resolved);

/// Throws TILECAST_ERROR_UNAVAILABLE with TILECAST_JIT=0, and in a pack-only library.
void require_jit();

/// False with TILECAST_JIT=0, in a pack-only library, or with no compiler. It may search for NVRTC,
/// which a pack hit must not, so ask is_packed() first.
bool may_compile(Device& device);

}  // namespace tilecast::runtime
