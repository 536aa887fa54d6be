// A GPU, through the driver API and NVRTC.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <mutex>
#include <vector>

#include "runtime/device/cuda_chains.h"
#include "runtime/device/cuda_context.h"
#include "runtime/device/cuda_driver.h"
#include "runtime/device/device.h"
#include "runtime/device/nvrtc.h"
#include "runtime/support/environment.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

CUdeviceptr address(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

/// A capture turns a dependent launch into a programmatic edge, which graphs have from CUDA 12.3.
bool uses_dependent_launch(int sm, int driver_version) {
  static const bool wanted = environment_switch("TILECAST_DEPENDENT_LAUNCH");
  return wanted && sm >= 90 && driver_version >= 12030;
}

/// The card's own compute capability, or the older one that the environment has it run as.
int capability_to_use(int own) {
  static const std::string asked = environment_keyword("TILECAST_PTX_TARGET");
  if (asked.empty()) return own;
  for (const int sm : {80, 86, 89}) {
    if (asked == fmt::format("compute_{}", sm) && sm <= own) return sm;
  }
  refuse(
      "TILECAST_PTX_TARGET is '{:.64}', but must be compute_80, compute_86 or compute_89, and no "
      "newer than the GPU's compute capability of {}.{}",
      asked, own / 10, own % 10);
}

/// A CUkernel serves every context, unlike a CUfunction.
class CudaKernel final : public LoadedKernel {
 public:
  CudaKernel(const GpuContext& gpu, CUkernel kernel, const codegen::LaunchDescription& launch,
             bool dependent_launch)
      : gpu_(gpu), kernel_(kernel) {
    overlap_.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    overlap_.value.programmaticStreamSerializationAllowed = 1;
    config_.gridDimY = config_.gridDimZ = config_.blockDimY = config_.blockDimZ = 1;
    config_.blockDimX = launch.threads;
    config_.sharedMemBytes = launch.shared_bytes;
    config_.attrs = &overlap_;
    config_.numAttrs = dependent_launch ? 1 : 0;
  }
  CudaKernel(const CudaKernel&) = delete;
  CudaKernel& operator=(const CudaKernel&) = delete;

  void launch(std::uint32_t blocks, void** parameters, tilecast_stream stream) const override {
    CUlaunchConfig config = config_;
    config.gridDimX = blocks;
    config.hStream = static_cast<CUstream>(stream);
    const ContextScope scope = gpu_.enter(config.hStream);
    gpu_.api.check(gpu_.api.cuLaunchKernelEx(&config, reinterpret_cast<CUfunction>(kernel_),
                                             parameters, nullptr),
                   "launch a kernel");
  }

  void check(tilecast_stream stream) const override {
    const ContextScope scope = gpu_.enter(static_cast<CUstream>(stream));
  }

  [[nodiscard]] CUDA_KERNEL_NODE_PARAMS node(std::uint32_t blocks, void** parameters) const {
    CUDA_KERNEL_NODE_PARAMS node{};
    node.kern = kernel_;
    node.gridDimX = blocks;
    node.blockDimX = config_.blockDimX;
    node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1;
    node.sharedMemBytes = config_.sharedMemBytes;
    node.kernelParams = parameters;
    return node;
  }

 private:
  const GpuContext& gpu_;
  CUkernel kernel_;
  CUlaunchAttribute overlap_{};
  CUlaunchConfig config_{};
};

class CudaDevice final : public Device {
 public:
  CudaDevice(const Driver& api, int ordinal, CUdevice device)
      : api_(api), gpu_(api, device), chains_(api) {
    std::array<char, 256> name{};
    api_.check(api_.cuDeviceGetName(name.data(), name.size() - 1, device), "read the GPU's name");
    std::size_t memory_bytes = 0;
    api_.check(api_.cuDeviceTotalMem(&memory_bytes, device), "read the GPU's memory size");
    const int own = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                    attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    const int sm = capability_to_use(own);
    output_ = sm == own ? NvrtcOutput::cubin : NvrtcOutput::ptx;
    const int sm_count = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    info_ = {.id = ordinal,
             .name = name.data(),
             .target = {static_cast<std::uint8_t>(sm), sm == 90 ? 'a' : '\0'},
             .sm_count = sm_count,
             .planning_sm_count = sm_count,
             .memory_bytes = static_cast<std::int64_t>(memory_bytes),
             .driver_version = api_.version};
    dependent_launch_ = uses_dependent_launch(sm, api_.version);
  }

  std::string compiler_identity() override {
    return nvrtc_identity() + (output_ == NvrtcOutput::ptx ? " ptx" : "");
  }

  std::string compile(const codegen::GeneratedKernel& kernel) override {
    require_loadable_cubins(info_.target, api_.version);
    return nvrtc_compile(kernel, info_.target, output_);
  }

  std::unique_ptr<LoadedKernel> load(std::string_view binary,
                                     const codegen::LaunchDescription& launch) override {
    const ContextScope scope = gpu_.enter();
    const RelaxedCapture relaxed(api_);
    const std::string aligned_image(binary);
    CUlibrary library = nullptr;
    api_.check(api_.cuLibraryLoadData(&library, aligned_image.data(), nullptr, nullptr, 0, nullptr,
                                      nullptr, 0),
               "load a kernel");
    try {
      return std::make_unique<CudaKernel>(gpu_, prepare(library, launch), launch,
                                          dependent_launch_);
    } catch (...) {
      api_.cuLibraryUnload(library);
      throw;
    }
  }

  bool launch_chain(std::span<const ChainLink> links, tilecast_stream stream) override {
    if (!dependent_launch_) return false;
    std::array<CUDA_KERNEL_NODE_PARAMS, max_chain_length> nodes;
    std::ranges::transform(links, nodes.begin(), [](const ChainLink& link) {
      return static_cast<const CudaKernel*>(link.kernel)->node(link.blocks, link.parameters);
    });
    auto* const queue = static_cast<CUstream>(stream);
    const ContextScope scope = gpu_.enter(queue);
    return chains_.launch({nodes.data(), links.size()}, queue);
  }

  void encode(const codegen::TensorMapShape& shape, codegen::TensorMap& map) override {
    // The driver wants a current context, although it only fills in host memory.
    const ContextScope scope = gpu_.enter();
    constexpr std::array<cuuint32_t, 4> element_strides{1, 1, 1, 1};
    // Some versions of cuda.h align their type more strictly than ours.
    CUtensorMap encoded;
    static_assert(sizeof encoded == sizeof map);
    api_.check(api_.cuTensorMapEncodeTiled(
                   &encoded, CU_TENSOR_MAP_DATA_TYPE_UINT8, shape.rank,
                   reinterpret_cast<void*>(shape.address), shape.extents.data(), &shape.pitches[1],
                   shape.box.data(), element_strides.data(), CU_TENSOR_MAP_INTERLEAVE_NONE,
                   shape.box[0] == 64 ? CU_TENSOR_MAP_SWIZZLE_64B : CU_TENSOR_MAP_SWIZZLE_128B,
                   CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
               "encode a tensor map");
    std::memcpy(&map, &encoded, sizeof map);
  }

  void* allocate(std::size_t bytes) override {
    const ContextScope scope = gpu_.enter();
    const RelaxedCapture relaxed(api_);
    CUdeviceptr memory = 0;
    api_.check(api_.cuMemAlloc(&memory, bytes),
               fmt::format("allocate {} bytes on GPU {}", bytes, info_.id).c_str());
    return reinterpret_cast<void*>(memory);
  }

  void free(void* memory) override {
    const ContextScope scope = gpu_.enter();
    const RelaxedCapture relaxed(api_);
    const CUresult result = api_.cuMemFree(address(memory));
    if (result == CUDA_ERROR_INVALID_VALUE) {
      refuse("memory {} was not allocated on GPU {}, or is already freed", memory, info_.id);
    }
    api_.check(result, "free memory");
  }

  void* borrow(std::size_t bytes, tilecast_stream stream) override {
    auto* const queue = static_cast<CUstream>(stream);
    const ContextScope scope = gpu_.enter(queue);
    const RelaxedCapture relaxed(api_);
    CUdeviceptr memory = 0;
    api_.check(api_.cuMemAllocFromPoolAsync(&memory, bytes, pool(), queue),
               "allocate workspace (config.workspace can supply it)");
    return reinterpret_cast<void*>(memory);
  }

  void give_back(void* memory, tilecast_stream stream) override {
    auto* const queue = static_cast<CUstream>(stream);
    const ContextScope scope = gpu_.enter(queue);
    const RelaxedCapture relaxed(api_);
    api_.check(api_.cuMemFreeAsync(address(memory), queue), "free workspace");
  }

  void copy(void* destination, const void* source, std::size_t bytes,
            tilecast_stream stream) override {
    auto* const queue = static_cast<CUstream>(stream);
    const ContextScope scope = gpu_.enter(queue);
    refuse_to_wait_in_capture(queue);
    api_.check(api_.cuMemcpyAsync(address(destination), address(source), bytes, queue),
               "copy memory");
    synchronize(stream);
  }

  void fill(void* memory, std::uint8_t value, std::size_t bytes, std::size_t rows,
            std::size_t pitch, tilecast_stream stream) override {
    if (bytes == 0 || rows == 0) return;
    auto* const queue = static_cast<CUstream>(stream);
    const ContextScope scope = gpu_.enter(queue);
    api_.check(rows == 1 || pitch == bytes
                   ? api_.cuMemsetD8Async(address(memory), value, bytes * rows, queue)
                   : api_.cuMemsetD2D8Async(address(memory), pitch, value, bytes, rows, queue),
               "fill memory");
  }

  void synchronize(tilecast_stream stream) override {
    auto* const queue = static_cast<CUstream>(stream);
    const ContextScope scope = gpu_.enter(queue);
    refuse_to_wait_in_capture(queue);
    api_.check(api_.cuStreamSynchronize(queue), "finish the stream's work");
  }

 private:
  /// The driver would refuse too, but it would also spoil the capture.
  void refuse_to_wait_in_capture(CUstream stream) const {
    if (capturing_gpu(api_, stream)) {
      refuse("this call waits for the stream, which is being captured; end the capture first");
    }
  }

  [[nodiscard]] int attribute(CUdevice_attribute which) const {
    int value = 0;
    api_.check(api_.cuDeviceGetAttribute(&value, which, gpu_.device), "read a GPU attribute");
    return value;
  }

  /// Private, so that keeping its memory between calls changes no setting of the application's.
  CUmemoryPool pool() {
    if (CUmemoryPool pool = pool_.load(std::memory_order_acquire)) return pool;
    const std::scoped_lock lock(pool_mutex_);
    if (pool_ != nullptr) return pool_;
    CUmemPoolProps properties{};
    properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
    properties.location.id = info_.id;
    CUmemoryPool created = nullptr;
    api_.check(api_.cuMemPoolCreate(&created, &properties),
               "create a memory pool for workspace (config.workspace can supply it)");
    pool_ = created;
    cuuint64_t kept_bytes = cuuint64_t{1} << 30;
    api_.check(api_.cuMemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
               "set up a memory pool");
    return pool_;
  }

  [[nodiscard]] CUkernel prepare(CUlibrary library,
                                 const codegen::LaunchDescription& launch) const {
    CUkernel kernel = nullptr;
    api_.check(api_.cuLibraryGetKernel(&kernel, library, launch.entry.c_str()), "find a kernel");
    constexpr std::uint32_t default_shared_limit = 48 << 10;
    if (launch.shared_bytes > default_shared_limit) {
      const int wanted = static_cast<int>(launch.shared_bytes);
      const int limit = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
      if (wanted > limit) {
        fail(TILECAST_ERROR_UNSUPPORTED, "kernel {} needs {} bytes of shared memory, but {} has {}",
             launch.entry, wanted, info_.name, limit);
      }
      api_.check(api_.cuKernelSetAttribute(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, wanted,
                                           kernel, gpu_.device),
                 "raise a kernel's shared memory limit");
    }
    // Left to itself the driver would load the code in the first launch, outside the relaxed mode.
    CUfunction function = nullptr;
    api_.check(api_.cuKernelGetFunction(&function, kernel), "load a kernel");
    if (api_.load_function != nullptr) api_.check(api_.load_function(function), "load a kernel");
    return kernel;
  }

  const Driver& api_;
  GpuContext gpu_;
  CudaChains chains_;
  NvrtcOutput output_ = NvrtcOutput::cubin;  ///< The driver compiles PTX for a newer card.
  bool dependent_launch_ = false;
  std::mutex pool_mutex_;
  std::atomic<CUmemoryPool> pool_{nullptr};
};

}  // namespace

Device& cuda_device(int ordinal) {
  const Driver& api = driver();
  if (ordinal >= api.device_count) {
    refuse("device is {}, but the GPUs are numbered 0 to {}", ordinal, api.device_count - 1);
  }
  static auto* const devices = new std::vector<std::atomic<Device*>>(api.device_count);
  std::atomic<Device*>& slot = (*devices)[ordinal];
  if (Device* device = slot.load(std::memory_order_acquire)) return *device;

  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  if (slot == nullptr) {
    CUdevice device = 0;
    api.check(api.cuDeviceGet(&device, ordinal), "open the GPU");
    slot = new CudaDevice(api, ordinal, device);
  }
  return *slot;
}

}  // namespace tilecast::runtime
