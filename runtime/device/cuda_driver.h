// The CUDA driver API, opened on first use.
#pragma once

#include <cuda.h>

#include <string>

#include "runtime/support/shared_library.h"

namespace tilecast::runtime {

inline constexpr const char* driver_library = "libcuda.so.1";

/// Every function here, in the version that cuda.h selects, is in drivers from CUDA 12.0 on.
struct Driver {
  SharedLibrary library;
  int version = 0;
  int device_count = 0;

  TILECAST_IMPORT(cuInit);
  TILECAST_IMPORT(cuGetErrorName);
  TILECAST_IMPORT(cuGetErrorString);
  TILECAST_IMPORT(cuDeviceGet);
  TILECAST_IMPORT(cuDeviceGetCount);
  TILECAST_IMPORT(cuDeviceGetName);
  TILECAST_IMPORT(cuDeviceGetAttribute);
  TILECAST_IMPORT(cuDeviceTotalMem);
  TILECAST_IMPORT(cuDevicePrimaryCtxRetain);
  TILECAST_IMPORT(cuCtxGetCurrent);
  TILECAST_IMPORT(cuCtxGetDevice);
  TILECAST_IMPORT(cuCtxPushCurrent);
  TILECAST_IMPORT(cuCtxPopCurrent);
  TILECAST_IMPORT(cuStreamGetCtx);
  TILECAST_IMPORT(cuStreamGetId);
  TILECAST_IMPORT(cuStreamIsCapturing);
  TILECAST_IMPORT(cuStreamSynchronize);
  TILECAST_IMPORT(cuThreadExchangeStreamCaptureMode);
  TILECAST_IMPORT(cuLibraryLoadData);
  TILECAST_IMPORT(cuLibraryUnload);
  TILECAST_IMPORT(cuLibraryGetKernel);
  TILECAST_IMPORT(cuKernelGetFunction);
  TILECAST_IMPORT(cuKernelSetAttribute);
  TILECAST_IMPORT(cuLaunchKernelEx);
  TILECAST_IMPORT(cuGraphCreate);
  TILECAST_IMPORT(cuGraphDestroy);
  TILECAST_IMPORT(cuGraphAddKernelNode);
  TILECAST_IMPORT(cuGraphInstantiateWithFlags);
  TILECAST_IMPORT(cuGraphExecKernelNodeSetParams);
  TILECAST_IMPORT(cuGraphLaunch);
  TILECAST_IMPORT(cuPointerGetAttributes);
  TILECAST_IMPORT(cuMemAlloc);
  TILECAST_IMPORT(cuMemFree);
  TILECAST_IMPORT(cuMemPoolCreate);
  TILECAST_IMPORT(cuMemPoolSetAttribute);
  TILECAST_IMPORT(cuMemAllocFromPoolAsync);
  TILECAST_IMPORT(cuMemFreeAsync);
  TILECAST_IMPORT(cuMemcpyAsync);
  TILECAST_IMPORT(cuMemsetD8Async);
  TILECAST_IMPORT(cuMemsetD2D8Async);
  TILECAST_IMPORT(cuTensorMapEncodeTiled);
  // These may be null before CUDA 12.4.
  CUresult (*load_function)(CUfunction) = library.find<CUresult(CUfunction)>("cuFuncLoad");
  decltype(&cuGraphAddDependencies_v2) add_graph_edges =
      library.find<decltype(cuGraphAddDependencies_v2)>("cuGraphAddDependencies_v2");
  decltype(&cuStreamGetGreenCtx) find_green_context =
      library.find<decltype(cuStreamGetGreenCtx)>("cuStreamGetGreenCtx");
  decltype(&cuCtxFromGreenCtx) convert_green_context =
      library.find<decltype(cuCtxFromGreenCtx)>("cuCtxFromGreenCtx");

  /// Throws unless `result` is success. `action` completes "cannot ...".
  void check(CUresult result, const char* action) const {
    if (result != CUDA_SUCCESS) throw_error(result, action);
  }
  [[noreturn, gnu::cold]] void throw_error(CUresult result, const char* action) const;
  [[nodiscard]] std::string describe(CUresult result) const;
};

/// The initialized driver. Throws, saying why, if there is none or it has no GPU.
const Driver& driver();

/// 0 where driver() would throw for want of a driver or a GPU.
int gpu_count();

/// The CUDA version of the installed driver, or 0. Does not initialize it.
int installed_driver_version();

/// Throws in a process that was forked after the driver was initialized.
void refuse_if_forked();

/// "12.8" for 12080.
std::string cuda_version_text(int version);

}  // namespace tilecast::runtime
