#include "runtime/jit/kernel_build.h"

#include <cmath>
#include <utility>

#include "codegen/mlir_version.h"
#include "runtime/device/nvrtc.h"
#include "runtime/jit/disk_cache.h"
#include "runtime/jit/kernel_cache.h"
#include "runtime/support/environment.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

template <class Step>
auto traced(const char* name, Step step) {
  const TraceRange range(name);
  return step();
}

std::string cache_key(const std::string& spec_text, const std::string& compiler) {
  return fmt::format("{}\n{} mlir {}\n{}", spec_text, codegen::generator_identity(),
                     codegen::mlir_version(), compiler);
}

template <class Compiler>
CompiledKernel generate_and_compile(const codegen::KernelSpec& spec, Compiler compiler) {
  const Stopwatch watch;
  const auto generated = traced("generate", [&] { return codegen::generate(spec); });
  const double generating = watch.milliseconds();
  if (generated.launch.parameters.size() > codegen::max_parameters) {
    fail(TILECAST_ERROR_INTERNAL, "the kernel has over {} parameters", codegen::max_parameters);
  }
  CompiledKernel compiled{generated.launch, traced("compile", [&] { return compiler(generated); })};
  log(LogLevel::info, "compiled in {:.1f} ms ({:.1f} ms to generate): {}", watch.milliseconds(),
      generating, codegen::to_text(spec));
  return compiled;
}

bool jit_is_on() {
  static const bool on = environment_switch("TILECAST_JIT");
  return on;
}

}  // namespace

void require_jit() {
  if (!codegen::has_generator()) fail(TILECAST_ERROR_UNAVAILABLE, "this is the pack-only library");
  if (!jit_is_on()) fail(TILECAST_ERROR_UNAVAILABLE, "TILECAST_JIT is 0");
}

bool may_compile(Device& device) {
  if (!codegen::has_generator() || !jit_is_on()) return false;
  try {
    device.compiler_identity();
    return true;
  } catch (const Error&) {
    return false;
  }
}

KernelBuild::KernelBuild(Device& device, const codegen::KernelSpec& spec)
    : device_(device), spec_(spec) {
  kernel_.spec_text = codegen::to_text(spec);
}

void KernelBuild::prepare() {
  const std::scoped_lock lock(mutex_);
  if (!kernel_.loaded && !compiled_) obtain_binary();
}

const Kernel& KernelBuild::finish() {
  const std::scoped_lock lock(mutex_);
  while (!kernel_.loaded) {
    if (!compiled_) obtain_binary();
    try {
      load();
    } catch (const Error& error) {
      // Machines that share a pack or a home directory may differ in their drivers and C libraries.
      if (origin_ == Origin::pack) {
        pass_over({error.status, fmt::format("the kernel in {} does not load: {}",
                                             kernel_sources().at(search_.packs_tried - 1)->name(),
                                             error.what())});
      } else if (origin_ == Origin::disk) {
        log(LogLevel::info, "ignoring a cached kernel: {}", error.what());
      } else {
        search_ = {};
        throw;
      }
    }
  }
  return kernel_;
}

void KernelBuild::obtain_binary() {
  const std::vector<const KernelSource*> packs = kernel_sources();
  try {
    const Stopwatch watch;
    if (read_packs(packs) || read_disk()) {
      read_milliseconds_ = watch.milliseconds();
    } else {
      compile();
    }
  } catch (const Error& error) {
    const std::optional<Error> pack_error = std::exchange(search_, {}).pack_error;
    // Adding a line to the manifest would not help then.
    const Error& cause =
        pack_error && error.status == TILECAST_ERROR_UNAVAILABLE ? *pack_error : error;
    fail(cause.status, "cannot build '{}': {}", kernel_.spec_text, cause.what());
  } catch (...) {
    search_ = {};
    throw;
  }
}

bool KernelBuild::read_packs(std::span<const KernelSource* const> packs) {
  origin_ = Origin::pack;
  while (!compiled_ && search_.packs_tried < packs.size()) {
    try {
      const TraceRange range("read pack");
      compiled_ = packs[search_.packs_tried++]->kernel(kernel_.spec_text);
    } catch (const Error& error) {
      pass_over(error);
    }
  }
  return compiled_.has_value();
}

bool KernelBuild::read_disk() {
  if (std::exchange(search_.disk_tried, true)) return false;
  origin_ = Origin::disk;
  try {
    require_jit();
    const TraceRange range("read cache");
    compiled_ = read_cached_kernel(cache_key(kernel_.spec_text, device_.compiler_identity()));
  } catch (const Error&) {
    ++counter(TILECAST_COUNTER_MISSES);
    throw;
  }
  if (!compiled_) ++counter(TILECAST_COUNTER_MISSES);
  return compiled_.has_value();
}

void KernelBuild::compile() {
  origin_ = Origin::compiler;
  const Stopwatch watch;
  CompiledKernel compiled =
      generate_and_compile(spec_, [&](const auto& kernel) { return device_.compile(kernel); });
  ++counter(TILECAST_COUNTER_COMPILES);
  counter(TILECAST_COUNTER_COMPILE_MICROSECONDS) += std::llround(watch.milliseconds() * 1000);
  write_cached_kernel(cache_key(kernel_.spec_text, device_.compiler_identity()), compiled);
  compiled_ = std::move(compiled);
}

void KernelBuild::load() {
  const TraceRange range("load");
  const Stopwatch watch;
  const CompiledKernel compiled = std::exchange(compiled_, std::nullopt).value();
  kernel_.description = compiled.launch;
  kernel_.loaded = device_.load(compiled.binary, compiled.launch);
  if (origin_ == Origin::compiler) return;
  const bool packed = origin_ == Origin::pack;
  ++counter(packed ? TILECAST_COUNTER_PACK_HITS : TILECAST_COUNTER_DISK_HITS);
  log(LogLevel::info, "loaded from {} in {:.2f} ms ({:.2f} ms to read): {}",
      packed ? "a pack" : "the disk cache", read_milliseconds_ + watch.milliseconds(),
      read_milliseconds_, kernel_.spec_text);
}

void KernelBuild::pass_over(const Error& error) {
  log(LogLevel::warn, "{}", error.what());
  search_.pack_error = error;
}

CompiledKernel compile_for_target(const codegen::KernelSpec& resolved) {
  Device* emulator =
      resolved.target.is_emulator() ? &get_device(TILECAST_DEVICE_EMULATOR) : nullptr;
  const std::string key =
      cache_key(codegen::to_text(resolved),
                emulator != nullptr ? emulator->compiler_identity() : nvrtc_identity());
  if (auto cached = read_cached_kernel(key)) return *cached;
  CompiledKernel compiled = generate_and_compile(resolved, [&](const auto& kernel) {
    return emulator != nullptr ? emulator->compile(kernel)
                               : nvrtc_compile(kernel, resolved.target, NvrtcOutput::cubin);
  });
  write_cached_kernel(key, compiled);
  return compiled;
}

}  // namespace tilecast::runtime
