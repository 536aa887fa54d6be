// The cold path of one kernel on one device.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>

#include "runtime/jit/cache_entry.h"
#include "runtime/jit/kernel_cache.h"

namespace tilecast::runtime {

/// Racing threads do each step once. A step that throws leaves nothing behind, and is tried again.
class KernelBuild {
 public:
  /// `spec` is resolved.
  KernelBuild(Device& device, const codegen::KernelSpec& spec);

  /// Reads the binary from disk or compiles it. Touches no context, so any thread can do it.
  void prepare();

  /// Prepares the binary if need be, and loads it in the calling thread's context.
  const Kernel& finish();

 private:
  [[nodiscard]] std::string key() const;
  void obtain_binary();
  void compile();
  void load();

  Device& device_;
  codegen::KernelSpec spec_;
  std::mutex mutex_;
  std::optional<CompiledKernel> compiled_;
  /// How long reading `compiled_` took, if it came from disk.
  std::optional<double> read_milliseconds_;
  Kernel kernel_;
};

}  // namespace tilecast::runtime
