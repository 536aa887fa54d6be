// Which context the calls for one GPU run in.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "runtime/device/cuda_driver.h"

namespace tilecast::runtime {

/// The GPU of the thread's current context, if it has one.
inline std::optional<CUdevice> current_gpu(const Driver& api) {
  CUcontext context = nullptr;
  api.check(api.cuCtxGetCurrent(&context), "find the current context");
  if (context == nullptr) return std::nullopt;
  CUdevice device = 0;
  if (api.device_count > 1) api.check(api.cuCtxGetDevice(&device), "find the current GPU");
  return device;
}

/// The GPU of `stream`, if its work is being captured in a graph.
std::optional<CUdevice> capturing_gpu(const Driver& api, CUstream stream);

/// Lets this thread load code and create contexts while it, or any thread, captures a graph.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Driver& api) : api_(api) {
    api_.check(api_.cuThreadExchangeStreamCaptureMode(&mode_), "relax the capture mode");
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  const Driver& api_;
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Makes `context` current for a while. Null changes nothing.
class ContextScope {
 public:
  ContextScope(const Driver& api, CUcontext context) : api_(api), pushed_(context) {
    if (pushed_ != nullptr) api_.check(api_.cuCtxPushCurrent(pushed_), "enter a context");
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    if (pushed_ != nullptr) api_.cuCtxPopCurrent(&pushed_);
  }

 private:
  const Driver& api_;
  CUcontext pushed_;
};

class GpuContext {
 public:
  GpuContext(const Driver& driver_api, CUdevice gpu) : api(driver_api), device(gpu) {}

  /// Keeps the thread's context if it is on this GPU, and otherwise borrows the primary one.
  /// Refuses a stream of another GPU.
  [[nodiscard]] ContextScope enter(CUstream stream = nullptr) const {
    refuse_if_forked();
    if (api.device_count > 1) check_stream(stream);
    return {api, current_gpu(api) == device ? nullptr : primary()};
  }

  const Driver& api;
  const CUdevice device;

 private:
  void check_stream(CUstream stream) const;
  /// Retained on first need, so that a caller with its own context does not pay for a second one.
  CUcontext primary() const;

  mutable std::mutex mutex_;
  mutable std::atomic<CUcontext> primary_{nullptr};
};

}  // namespace tilecast::runtime
