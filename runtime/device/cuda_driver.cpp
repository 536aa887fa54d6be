#include "runtime/device/cuda_driver.h"

#include <pthread.h>

#include <atomic>
#include <optional>

#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

constexpr int oldest_driver = 12000;
constexpr const char* fork_advice =
    "a process forked after CUDA was initialized cannot use it; start workers with exec or spawn, "
    "or fork before the first use of a GPU";

std::atomic<bool> forked{false};

int version_of(const SharedLibrary& library) {
  int version = 0;
  library.get<decltype(cuDriverGetVersion)>("cuDriverGetVersion")(&version);
  return version;
}

/// An installed driver that does not work deserves a word even to a caller that only counts GPUs.
[[noreturn]] void fail_with_warning(const std::string& problem) {
  log(LogLevel::warn, "{}", problem);
  throw Error(TILECAST_ERROR_UNAVAILABLE, problem);
}

Driver open_driver() {
  const SharedLibrary library(driver_library, "the NVIDIA driver");
  const int version = version_of(library);
  if (version == 0) fail(TILECAST_ERROR_UNAVAILABLE, "{} is only a stub", driver_library);
  if (version < oldest_driver) {
    fail_with_warning(fmt::format("the NVIDIA driver is for CUDA {}, but {} or newer is needed",
                                  cuda_version_text(version), cuda_version_text(oldest_driver)));
  }
  Driver api{library, version};
  CUresult result = api.cuInit(0);
  if (result == CUDA_SUCCESS) result = api.cuDeviceGetCount(&api.device_count);
  if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE) {
    fail_with_warning("the NVIDIA driver did not start: " + api.describe(result));
  }
  if (api.device_count == 0) fail(TILECAST_ERROR_UNAVAILABLE, "the NVIDIA driver sees no GPU");
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return api;
}

struct DriverOrProblem {
  std::optional<Driver> api;
  std::string problem;
};

const DriverOrProblem& opened() {
  static const auto* const outcome = [] {
    try {
      return new DriverOrProblem{open_driver(), ""};
    } catch (const Error& error) {
      return new DriverOrProblem{std::nullopt, error.what()};
    }
  }();
  return *outcome;
}

}  // namespace

std::string Driver::describe(CUresult result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      cuGetErrorString(result, &text) != CUDA_SUCCESS) {
    return fmt::format("CUDA error {}", static_cast<int>(result));
  }
  // After cuInit, this is how the driver reports a fork that came before we were loaded.
  if (result == CUDA_ERROR_NOT_INITIALIZED) return fmt::format("{} ({})", name, fork_advice);
  return fmt::format("{} ({})", name, text);
}

void Driver::throw_error(CUresult result, const char* action) const {
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? TILECAST_ERROR_OUT_OF_MEMORY : TILECAST_ERROR_DEVICE,
       "cannot {}: {}", action, describe(result));
}

const Driver& driver() {
  refuse_if_forked();
  const DriverOrProblem& outcome = opened();
  if (!outcome.api) {
    fail(TILECAST_ERROR_UNAVAILABLE,
         "no GPU is available ({}); to run on the CPU, choose the emulator, for example with "
         "TILECAST_DEVICE=emulator",
         outcome.problem);
  }
  return *outcome.api;
}

int gpu_count() {
  const DriverOrProblem& outcome = opened();
  return outcome.api ? outcome.api->device_count : 0;
}

int installed_driver_version() try {
  return version_of(SharedLibrary(driver_library, "the NVIDIA driver"));
} catch (const Error&) {
  return 0;
}

void refuse_if_forked() {
  if (forked.load(std::memory_order_relaxed)) fail(TILECAST_ERROR_UNAVAILABLE, "{}", fork_advice);
}

std::string cuda_version_text(int version) {
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

}  // namespace tilecast::runtime
