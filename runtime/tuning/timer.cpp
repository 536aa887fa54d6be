#include "runtime/tuning/timer.h"

#include <chrono>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/device/cuda_context.h"
#include "runtime/support/log.h"
#include "runtime/tuning/scratch.h"

namespace tilecast::runtime {
namespace {

/// The part of the driver that only tuning needs.
struct TimingApi {
  SharedLibrary library = driver().library;

  TILECAST_IMPORT(cuStreamCreate);
  TILECAST_IMPORT(cuStreamDestroy);
  TILECAST_IMPORT(cuStreamBeginCapture);
  TILECAST_IMPORT(cuStreamEndCapture);
  TILECAST_IMPORT(cuGraphUpload);
  TILECAST_IMPORT(cuGraphExecDestroy);
  TILECAST_IMPORT(cuMemAllocHost);
  TILECAST_IMPORT(cuMemFreeHost);
  TILECAST_IMPORT(cuEventCreate);
  TILECAST_IMPORT(cuEventRecord);
  TILECAST_IMPORT(cuEventDestroy);
  /// By name, since CUDA 13 declares a version of it that older drivers lack.
  CUresult (*elapsed_time)(float*, CUevent, CUevent) =
      library.get<CUresult(float*, CUevent, CUevent)>("cuEventElapsedTime");
};

const TimingApi& timing() {
  static const TimingApi api;
  return api;
}

void check(CUresult result) { driver().check(result, "time a kernel"); }

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, CUresult (*)(Handle)>;

template <class Handle, class... Parameters>
Owned<Handle> create(CUresult (*make)(Handle*, Parameters...), CUresult (*destroy)(Handle),
                     std::type_identity_t<Parameters>... arguments) {
  Handle handle = nullptr;
  check(make(&handle, arguments...));
  return {handle, destroy};
}

Owned<CUevent> create_event() {
  return create(timing().cuEventCreate, timing().cuEventDestroy, CU_EVENT_DEFAULT);
}

CUdevice gpu_of(const DeviceInfo& device) {
  CUdevice gpu = 0;
  check(driver().cuDeviceGet(&gpu, device.id));
  return gpu;
}

std::size_t l2_bytes(CUdevice gpu) {
  int bytes = 0;
  check(driver().cuDeviceGetAttribute(&bytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, gpu));
  return bytes;
}

std::shared_ptr<char> pageable_memory(std::size_t bytes) {
  const auto owner = std::make_shared<std::vector<char>>(bytes);
  return {owner, owner->data()};
}

class GpuTimer final : public Timer {
 public:
  explicit GpuTimer(Device& device)
      : device_(device),
        gpu_(driver(), gpu_of(device.info())),
        cache_bytes_(l2_bytes(gpu_.device)),
        flushed_(device, flushed_bytes()) {}

  [[nodiscard]] tilecast_stream stream() const override { return stream_.get(); }
  [[nodiscard]] std::size_t cache_bytes() const override { return cache_bytes_; }

  std::shared_ptr<char> host_memory(std::size_t bytes) override {
    void* pinned = nullptr;
    if (timing().cuMemAllocHost(&pinned, bytes) != CUDA_SUCCESS) return pageable_memory(bytes);
    return {static_cast<char*>(pinned), timing().cuMemFreeHost};
  }

  Replay record(std::function<void()> enqueue) override {
    const Owned<CUgraph> graph = capture(enqueue);
    const std::shared_ptr<CUgraphExec_st> executable =
        create(driver().cuGraphInstantiateWithFlags, timing().cuGraphExecDestroy, graph.get(), 0);
    check(timing().cuGraphUpload(executable.get(), stream_.get()));
    return [this, executable] { return replay(executable.get()); };
  }

 private:
  [[nodiscard]] std::size_t flushed_bytes() const { return 3 * cache_bytes_; }

  Owned<CUgraph> capture(const std::function<void()>& enqueue) {
    const auto end = [this] {
      CUgraph graph = nullptr;
      const CUresult result = timing().cuStreamEndCapture(stream_.get(), &graph);
      return std::pair(result, Owned<CUgraph>(graph, driver().cuGraphDestroy));
    };
    check(timing().cuStreamBeginCapture(stream_.get(), CU_STREAM_CAPTURE_MODE_RELAXED));
    try {
      enqueue();
    } catch (...) {
      end();
      throw;
    }
    auto [result, graph] = end();
    check(result);
    return std::move(graph);
  }

  double replay(CUgraphExec executable) {
    // Besides emptying L2, this keeps the GPU busy while the host launches the graph.
    device_.fill(flushed_.data(), 0, flushed_bytes(), 1, flushed_bytes(), stream());
    check(timing().cuEventRecord(start_.get(), stream_.get()));
    check(driver().cuGraphLaunch(executable, stream_.get()));
    check(timing().cuEventRecord(stop_.get(), stream_.get()));
    device_.synchronize(stream());
    float milliseconds = 0;
    check(timing().elapsed_time(&milliseconds, start_.get(), stop_.get()));
    // Under unbroken load, the power limit would swing the clock by more than schedules differ.
    std::this_thread::sleep_for(std::chrono::duration<float, std::milli>(1.5F * milliseconds));
    return milliseconds * 1000.0;
  }

  Device& device_;
  GpuContext gpu_;
  ContextScope scope_ = gpu_.enter();
  RelaxedCapture relaxed_{gpu_.api};
  std::size_t cache_bytes_;
  DeviceMemory flushed_;
  Owned<CUstream> stream_ =
      create(timing().cuStreamCreate, timing().cuStreamDestroy, CU_STREAM_NON_BLOCKING);
  Owned<CUevent> start_ = create_event();
  Owned<CUevent> stop_ = create_event();
};

class HostTimer final : public Timer {
 public:
  [[nodiscard]] tilecast_stream stream() const override { return nullptr; }
  [[nodiscard]] std::size_t cache_bytes() const override { return 0; }
  std::shared_ptr<char> host_memory(std::size_t bytes) override { return pageable_memory(bytes); }

  Replay record(std::function<void()> enqueue) override {
    return [work = std::move(enqueue)] {
      const Stopwatch watch;
      work();
      return watch.milliseconds() * 1000;
    };
  }
};

}  // namespace

std::unique_ptr<Timer> make_timer(Device& device) {
  if (device.info().target.is_emulator()) return std::make_unique<HostTimer>();
  return std::make_unique<GpuTimer>(device);
}

bool is_capturing(const DeviceInfo& device, tilecast_stream stream) {
  if (device.target.is_emulator()) return false;
  auto* const queue = static_cast<CUstream>(stream);
  const GpuContext gpu(driver(), gpu_of(device));
  const ContextScope scope = gpu.enter(queue);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = driver().cuStreamIsCapturing(queue, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
  check(result);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

}  // namespace tilecast::runtime
