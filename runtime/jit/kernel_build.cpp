#include "runtime/jit/kernel_build.h"

#include <cmath>
#include <utility>

#include "runtime/jit/counters.h"
#include "runtime/jit/disk_cache.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"
#include "runtime/support/trace.h"

namespace tilecast::runtime {
namespace {

template <class Step>
auto traced(const char* name, Step step) {
  const TraceRange range(name);
  return step();
}

}  // namespace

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
  if (kernel_.loaded) return kernel_;
  if (!compiled_) obtain_binary();
  if (read_milliseconds_) {
    try {
      load();
      return kernel_;
    } catch (const Error& error) {
      // Machines that share a home directory may differ in their drivers and C libraries.
      log(LogLevel::info, "ignoring a cached kernel: {}", error.what());
    }
    compile();
  }
  load();
  return kernel_;
}

std::string KernelBuild::key() const {
  return fmt::format("{}\n{}\n{}", kernel_.spec_text, codegen::generator_identity(),
                     device_.compiler_identity());
}

void KernelBuild::obtain_binary() try {
  const Stopwatch watch;
  compiled_ = traced("read cache", [&] { return read_cached_kernel(key()); });
  if (compiled_) {
    read_milliseconds_ = watch.milliseconds();
  } else {
    ++counter(TILECAST_COUNTER_MISSES);
    compile();
  }
} catch (const Error& error) {
  fail(error.status, "cannot build '{}': {}", kernel_.spec_text, error.what());
}

void KernelBuild::compile() {
  compiled_.reset();
  read_milliseconds_.reset();
  const Stopwatch watch;
  const auto generated = traced("generate", [&] { return codegen::generate(spec_); });
  const double generating = watch.milliseconds();
  if (generated.launch.parameters.size() > codegen::max_parameters) {
    fail(TILECAST_ERROR_INTERNAL, "the kernel has over {} parameters", codegen::max_parameters);
  }
  CompiledKernel compiled{generated.launch,
                          traced("compile", [&] { return device_.compile(generated); })};
  ++counter(TILECAST_COUNTER_COMPILES);
  counter(TILECAST_COUNTER_COMPILE_MICROSECONDS) += std::llround(watch.milliseconds() * 1000);
  log(LogLevel::info, "compiled in {:.1f} ms ({:.1f} ms to generate): {}", watch.milliseconds(),
      generating, kernel_.spec_text);
  write_cached_kernel(key(), compiled);
  compiled_ = std::move(compiled);
}

void KernelBuild::load() {
  const TraceRange range("load");
  const Stopwatch watch;
  const CompiledKernel compiled = std::exchange(compiled_, std::nullopt).value();
  kernel_.description = compiled.launch;
  kernel_.loaded = device_.load(compiled.binary, compiled.launch);
  if (read_milliseconds_) {
    ++counter(TILECAST_COUNTER_DISK_HITS);
    log(LogLevel::info, "loaded from the disk cache in {:.2f} ms ({:.2f} ms to read): {}",
        *read_milliseconds_ + watch.milliseconds(), *read_milliseconds_, kernel_.spec_text);
  }
}

}  // namespace tilecast::runtime
