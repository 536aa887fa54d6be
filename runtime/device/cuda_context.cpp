#include "runtime/device/cuda_context.h"

#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

/// The default streams belong to whichever context is current.
bool is_default(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/// The context of a stream that is no default one, or null if that is the current context.
CUcontext foreign_context(const Driver& api, CUstream stream) {
  CUcontext context = nullptr;
  CUresult result = api.cuStreamGetCtx(stream, &context);
  // How some drivers for CUDA 12 answer for the stream of a green context.
  if (result == CUDA_ERROR_NOT_SUPPORTED && api.find_green_context != nullptr) {
    CUgreenCtx green = nullptr;
    result = api.find_green_context(stream, &green);
    if (result == CUDA_SUCCESS) result = api.convert_green_context(&context, green);
  }
  api.check(result, "find the stream's context");
  CUcontext current = nullptr;
  api.check(api.cuCtxGetCurrent(&current), "find the current context");
  return context == current ? nullptr : context;
}

}  // namespace

std::optional<CUdevice> capturing_gpu(const Driver& api, CUstream stream) {
  // The legacy stream cannot be captured.
  if (stream == nullptr || stream == CU_STREAM_LEGACY) return std::nullopt;
  const ContextScope scope(api, is_default(stream) ? nullptr : foreign_context(api, stream));
  const std::optional<CUdevice> gpu = current_gpu(api);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  if (gpu) api.check(api.cuStreamIsCapturing(stream, &status), "find whether the stream captures");
  return status == CU_STREAM_CAPTURE_STATUS_NONE ? std::nullopt : gpu;
}

void GpuContext::check_stream(CUstream stream) const {
  if (is_default(stream)) return;
  const ContextScope scope(api, foreign_context(api, stream));
  CUdevice owner = 0;
  api.check(api.cuCtxGetDevice(&owner), "find the stream's GPU");
  if (owner != device) refuse("stream is on GPU {}, but the work is on GPU {}", owner, device);
}

CUcontext GpuContext::primary() const {
  if (CUcontext context = primary_.load(std::memory_order_acquire)) return context;
  const std::scoped_lock lock(mutex_);
  if (primary_ == nullptr) {
    const RelaxedCapture relaxed(api);
    CUcontext context = nullptr;
    api.check(api.cuDevicePrimaryCtxRetain(&context, device), "create a context");
    primary_ = context;
  }
  return primary_;
}

}  // namespace tilecast::runtime
