// Takes no lock, so that what threads wait for under it is ours.
#pragma GCC visibility push(default)
#include "tests/runtime/mock/driver.h"
#pragma GCC visibility pop

#include <sys/mman.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

struct CUctx_st {
  CUdevice gpu;
};

struct CUstream_st {
  CUcontext context;
  unsigned long long id;
  bool capturing = false;
  bool green = false;
};

struct CUgraphExec_st {
  int kernels;
};

namespace {

constexpr int gpus = 2;
constexpr size_t gpu_bytes = size_t{1} << 30;

std::array<CUctx_st, gpus> primary_contexts{{{0}, {1}}};
std::atomic<CUdeviceptr> memory = 0;
std::array<std::atomic<size_t>, gpus> used_bytes{};

/// The first stays null.
thread_local std::array<CUcontext, 8> contexts{};
thread_local size_t depth = 0;
thread_local MockState state;
thread_local int graph_kernels = 0;

bool is_default(CUstream stream) { return stream <= CU_STREAM_PER_THREAD; }

bool is_capturing(CUstream stream) { return !is_default(stream) && stream->capturing; }
bool is_green(CUstream stream) { return !is_default(stream) && stream->green; }

CUresult answer(auto* place, auto value) {
  *place = value;
  return CUDA_SUCCESS;
}

/// As the driver does, refuses work with no context, or in another than the stream's.
CUresult enqueue(CUstream stream) {
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (!is_default(stream) && stream->context != contexts.at(depth)) {
    return CUDA_ERROR_INVALID_HANDLE;
  }
  state.gpu = contexts.at(depth)->gpu;
  state.stream_changes += std::exchange(state.stream, stream) != stream ? 1 : 0;
  return CUDA_SUCCESS;
}

}  // namespace

CUresult mock_take_state(MockState* taken) {
  state.initialized = memory != 0;
  return answer(taken, std::exchange(state, {}));
}

CUresult cuDriverGetVersion(int* version) {
  const char* chosen = std::getenv("MOCK_DRIVER_VERSION");
  return answer(version, chosen != nullptr ? std::strtol(chosen, nullptr, 10) : 13000);
}

CUresult cuInit(unsigned) {
  static void* const mapped = mmap(nullptr, gpus * gpu_bytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  memory = reinterpret_cast<CUdeviceptr>(mapped);
  return mapped == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

/// Errors are then given by their numbers.
CUresult cuGetErrorName(CUresult, const char**) { return CUDA_ERROR_INVALID_VALUE; }

CUresult cuDeviceGetCount(int* count) { return answer(count, gpus); }
CUresult cuDeviceGet(CUdevice* device, int ordinal) { return answer(device, ordinal); }
CUresult cuDeviceTotalMem(size_t* bytes, CUdevice) { return answer(bytes, gpu_bytes); }

CUresult cuDeviceGetName(char* name, int length, CUdevice) {
  std::strncpy(name, "a mock GPU", length);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      return answer(value, 9);
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
      return answer(value, 132);
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
      return answer(value, 227 << 10);
    default:
      return answer(value, 0);
  }
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice gpu) {
  return answer(context, &primary_contexts.at(gpu));
}
CUresult cuCtxGetCurrent(CUcontext* context) { return answer(context, contexts.at(depth)); }
CUresult cuCtxPushCurrent(CUcontext context) { return answer(&contexts.at(++depth), context); }
CUresult cuCtxPopCurrent(CUcontext* context) { return answer(context, contexts.at(depth--)); }
CUresult cuCtxSetCurrent(CUcontext context) { return answer(&contexts.at(depth = 1), context); }
CUresult cuCtxGetDevice(CUdevice* gpu) {
  return depth == 0 ? CUDA_ERROR_INVALID_CONTEXT : answer(gpu, contexts.at(depth)->gpu);
}

CUresult cuStreamCreate(CUstream* stream, unsigned) {
  static std::atomic<unsigned long long> last_id = 0;
  return answer(stream, new CUstream_st{contexts.at(depth), ++last_id});
}
/// A green context is its GPU's primary one under another type.
CUresult cuGreenCtxCreate(CUgreenCtx* green, CUdevResourceDesc, CUdevice gpu, unsigned) {
  return answer(green, reinterpret_cast<CUgreenCtx>(&primary_contexts.at(gpu)));
}
CUresult cuCtxFromGreenCtx(CUcontext* context, CUgreenCtx green) {
  return answer(context, reinterpret_cast<CUcontext>(green));
}
CUresult cuGreenCtxStreamCreate(CUstream* stream, CUgreenCtx green, unsigned flags, int) {
  cuStreamCreate(stream, flags);
  (*stream)->green = true;
  return cuCtxFromGreenCtx(&(*stream)->context, green);
}
CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  if (is_green(stream)) return CUDA_ERROR_NOT_SUPPORTED;  // As with CUDA 12.6 and 12.8.
  return answer(context, is_default(stream) ? contexts.at(depth) : stream->context);
}
CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx* green) {
  return answer(green, is_green(stream) ? reinterpret_cast<CUgreenCtx>(stream->context) : nullptr);
}
CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return answer(id, is_default(stream) ? 0 : stream->id);
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) {
  return answer(&stream->capturing, true);
}
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  const bool active = is_capturing(stream);
  return answer(status, active ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE);
}
CUresult cuStreamDestroy(CUstream stream) {
  delete stream;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  const CUdevice gpu = contexts.at(depth)->gpu;
  const size_t offset = used_bytes.at(gpu).fetch_add((bytes + 511) / 512 * 512);
  if (offset + bytes > gpu_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
  return answer(address, memory + gpu * gpu_bytes + offset);
}

/// Takes the three attributes that tilecast asks for, in its order.
CUresult cuPointerGetAttributes(unsigned, CUpointer_attribute*, void** data, CUdeviceptr address) {
  if (memory == 0) return CUDA_ERROR_NOT_INITIALIZED;
  const size_t gpu = (address - memory) / gpu_bytes;
  if (gpu >= gpus) return CUDA_SUCCESS;
  *static_cast<unsigned*>(data[0]) = CU_MEMORYTYPE_DEVICE;
  return answer(static_cast<int*>(data[2]), gpu);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  std::memmove(reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), bytes);
  return enqueue(stream);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  if (!is_capturing(stream)) std::memset(reinterpret_cast<void*>(to), value, bytes);
  return enqueue(stream);
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps*) {
  return answer(pool, reinterpret_cast<CUmemoryPool>(memory.load()));
}
/// No kernel runs, so all can have the unused end of the memory. A capture only reserves addresses.
CUresult cuMemAllocFromPoolAsync(CUdeviceptr* address, size_t bytes, CUmemoryPool,
                                 CUstream stream) {
  *address = is_capturing(stream)
                 ? reinterpret_cast<CUdeviceptr>(
                       mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))
                 : memory + contexts.at(depth)->gpu * gpu_bytes + gpu_bytes / 2;
  return enqueue(stream);
}
CUresult cuMemAllocAsync(CUdeviceptr* address, size_t bytes, CUstream stream) {
  return cuMemAllocFromPoolAsync(address, bytes, nullptr, stream);
}
CUresult cuMemFreeAsync(CUdeviceptr, CUstream stream) { return enqueue(stream); }

CUresult cuLibraryLoadData(CUlibrary*, const void*, CUjit_option*, void**, unsigned,
                           CUlibraryOption*, void**, unsigned) {
  static std::atomic<bool> refuses = std::getenv("MOCK_DRIVER_REFUSES") != nullptr;
  return refuses.exchange(false) ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction, void**, void**) {
  ++state.launches;
  for (const CUlaunchAttribute& attribute : std::span(config->attrs, config->numAttrs)) {
    if (attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) continue;
    state.dependent_launches += attribute.value.programmaticStreamSerializationAllowed;
  }
  return enqueue(config->hStream);
}

/// A thread builds one graph at a time.
CUresult cuGraphCreate(CUgraph*, unsigned) { return answer(&graph_kernels, 1); }
CUresult cuGraphAddDependencies_v2(CUgraph, const CUgraphNode*, const CUgraphNode*,
                                   const CUgraphEdgeData*, size_t edges) {
  return answer(&graph_kernels, graph_kernels + edges);
}
CUresult cuGraphInstantiateWithFlags(CUgraphExec* graph, CUgraph, unsigned long long) {
  static std::array<CUgraphExec_st, 5> by_size{{{0}, {1}, {2}, {3}, {4}}};
  if (std::getenv("MOCK_DRIVER_REFUSES_GRAPHS") != nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
  return answer(graph, &by_size.at(graph_kernels));
}
CUresult cuGraphLaunch(CUgraphExec graph, CUstream stream) {
  ++state.graph_launches;
  state.launches += graph->kernels;
  return enqueue(stream);
}
