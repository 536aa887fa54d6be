// The driver, for tests that play a caller with its own contexts, streams and graphs.
#pragma once

#include <cuda.h>
#include <dlfcn.h>
#include <gtest/gtest.h>

#include <stdexcept>
#include <string>

#include "tests/support/device.h"

/// Calls a driver function, in the version that cuda.h selects, and throws if it fails.
#define CU(function, ...) \
  ::tilecast::test::call_driver<decltype(function)>(CU_NAME(function), __VA_ARGS__)
#define CU_NAME(function) #function

namespace tilecast::test {

template <class Function, class... Args>
void call_driver(const char* name, Args... args) {
  static void* const library = dlopen("libcuda.so.1", RTLD_LAZY);
  auto* function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) throw std::runtime_error(std::string("the driver has no ") + name);
  if (const CUresult result = function(args...); result != CUDA_SUCCESS) {
    throw std::runtime_error(name + (" gave error " + std::to_string(result)));
  }
}

inline CUcontext current_context() {
  CUcontext context = nullptr;
  CU(cuCtxGetCurrent, &context);
  return context;
}

/// A stream that does not wait for the default one. Its GPU's primary context is current meanwhile.
class SideStream {
 public:
  explicit SideStream(int gpu = device()) {
    CUcontext context = nullptr;
    CU(cuDevicePrimaryCtxRetain, &context, gpu);
    CU(cuCtxPushCurrent, context);
    CU(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
  }
  SideStream(const SideStream&) = delete;
  SideStream& operator=(const SideStream&) = delete;
  ~SideStream() {
    CUcontext context = nullptr;
    EXPECT_NO_THROW(CU(cuStreamDestroy, stream_));
    EXPECT_NO_THROW(CU(cuCtxPopCurrent, &context));
  }

  [[nodiscard]] CUstream get() const { return stream_; }
  void wait() const { CU(cuStreamSynchronize, stream_); }

  /// In stream order. In a capture the memory is the graph's, and exists only once that runs.
  [[nodiscard]] void* allocate(size_t bytes) const {
    CUdeviceptr address = 0;
    CU(cuMemAllocAsync, &address, bytes, stream_);
    return reinterpret_cast<void*>(address);
  }
  void free(void* memory) const {
    CU(cuMemFreeAsync, reinterpret_cast<CUdeviceptr>(memory), stream_);
  }

 private:
  CUstream stream_ = nullptr;
};

/// What `work` enqueues on a stream, captured in the strictest mode.
class Graph {
 public:
  template <class Work>
  Graph(const SideStream& stream, Work work) : stream_(stream) {
    CU(cuStreamBeginCapture, stream.get(), CU_STREAM_CAPTURE_MODE_GLOBAL);
    work();
    CUgraph graph = nullptr;
    CU(cuStreamEndCapture, stream.get(), &graph);
    CU(cuGraphInstantiateWithFlags, &executable_, graph, 0);
    CU(cuGraphDestroy, graph);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { EXPECT_NO_THROW(CU(cuGraphExecDestroy, executable_)); }

  void replay() const {
    CU(cuGraphLaunch, executable_, stream_.get());
    stream_.wait();
  }

 private:
  const SideStream& stream_;
  CUgraphExec executable_ = nullptr;
};

}  // namespace tilecast::test
