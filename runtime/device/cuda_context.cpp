#include "runtime/device/cuda_context.h"

#include "runtime/support/error.h"

namespace tilecast::runtime {

void GpuContext::check_stream(CUstream stream) const {
  // The default streams belong to whichever context is current.
  if (stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD) return;
  CUcontext context = nullptr;
  api.check(api.cuStreamGetCtx(stream, &context), "find the stream's context");
  CUcontext current = nullptr;
  api.check(api.cuCtxGetCurrent(&current), "find the current context");
  const ContextScope scope(api, context == current ? nullptr : context);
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
