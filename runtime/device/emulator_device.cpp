// The device that runs generated kernels on the CPU.
#include <sys/mman.h>

#include <algorithm>
#include <cfenv>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <list>
#include <mutex>
#include <unordered_set>
#include <utility>

#include "runtime/device/device.h"
#include "runtime/device/emulator_prelude.h"
#include "runtime/device/emulator_runner.h"
#include "runtime/device/host_compiler.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "runtime/support/finally.h"
#include "runtime/support/parallel.h"
#include "runtime/support/shared_library.h"

namespace tilecast::runtime {
namespace {

/// The loader takes a path that it has seen for the same library, and descriptor numbers recur. So
/// each path spells the file's inode, which no other copy of this library in the process can get,
/// in steps that lead nowhere: "/" for 0 and "/." for 1.
std::string unique_path(const File& file) {
  // By process ID, because a debugger would take "self" to mean itself.
  std::string path = std::filesystem::canonical("/proc/self/fd");
  for (std::uint64_t serial = file.status().st_ino; serial != 0; serial /= 2) {
    path += serial % 2 == 0 ? "/" : "/.";
  }
  return fmt::format("{}/{}", path, file.descriptor());
}

SharedLibrary load_from_memory(std::string_view binary) {
  const File file(memfd_create("tilecast-kernel", MFD_CLOEXEC), "memfd_create");
  file.write(binary);
  return {unique_path(file), "an emulator kernel"};
}

/// Lends an idle runner, since mapping its stacks costs more than a small launch.
void run_blocks(const EmulatedGrid& grid, std::uint32_t first, std::uint32_t last) {
  static std::mutex mutex;
  static auto& idle = *new std::list<ClusterRunner>;
  std::list<ClusterRunner> own;
  if (const std::scoped_lock lock(mutex); !idle.empty()) own.splice(own.end(), idle, idle.begin());
  if (own.empty()) own.emplace_back();
  // A GPU knows nothing of the caller's rounding mode, flush-to-zero flag or enabled traps.
  std::fenv_t callers{};
  std::fegetenv(&callers);
  std::fesetenv(FE_DFL_ENV);
  const Finally give_back([&] {
    std::fesetenv(&callers);
    const std::scoped_lock lock(mutex);
    idle.splice(idle.begin(), own);
  });
  own.front().run(grid, first, last);
}

std::uint32_t host_threads_for(const EmulatedGrid& grid) {
  // About a millisecond of work, against the tens of microseconds that starting a thread takes.
  constexpr std::uint64_t least_fibers = 8192;
  constexpr std::uint64_t most_threads = 16;
  const std::uint64_t worthwhile =
      std::uint64_t{grid.blocks} * grid.description.threads / least_fibers;
  return worthwhile < 2 ? 1 : std::min({worthwhile, most_threads, usable_cores()});
}

class EmulatorKernel final : public LoadedKernel {
 public:
  EmulatorKernel(const SharedLibrary& library, codegen::LaunchDescription description)
      : thread_body_(library.get<void(void**)>("tilecast_emulator_thread")),
        description_(std::move(description)) {
    *library.get<EmulatorCalls>("tilecast_emulator_calls") = ClusterRunner::calls();
  }

  void launch(std::uint32_t blocks, void** parameters, tilecast_stream /*stream*/) const override {
    const std::uint32_t cluster = description_.cluster;
    if (blocks % cluster != 0) {
      fail(TILECAST_ERROR_DEVICE, "cannot launch kernel {}: {} blocks are not whole clusters of {}",
           description_.entry, blocks, cluster);
    }
    const EmulatedGrid grid{thread_body_, parameters, description_, blocks};
    const std::uint32_t shares = host_threads_for(grid);
    const auto start = [&](std::uint64_t share) {
      return blocks / cluster * share / shares * cluster;
    };
    if (shares == 1) return run_blocks(grid, 0, blocks);
    parallel_for(shares, shares, [&](std::size_t i) { run_blocks(grid, start(i), start(i + 1)); });
  }

 private:
  void (*thread_body_)(void**);
  codegen::LaunchDescription description_;
};

void require_host_memory(const void* pointer, const char* name) {
  if (is_gpu_only_memory(pointer)) refuse("{} is on a GPU, but the device is the emulator", name);
}

/// The rules of cuTensorMapEncodeTiled, for swizzled bytes.
void require_encodable(const codegen::TensorMapShape& shape) {
  const auto require = [](const char* name, std::uint64_t value, std::uint64_t least,
                          std::uint64_t most, std::uint64_t step) {
    if (value >= least && value <= most && value % step == 0) return;
    fail(TILECAST_ERROR_DEVICE,
         "cannot encode a tensor map: {} is {}, but must be {} to {} in steps of {}", name, value,
         least, most, step);
  };
  require("the rank", shape.rank, 1, shape.box.size(), 1);
  require("the address", shape.address, 0, ~std::uint64_t{15}, 16);
  require("the box's inner side", shape.box[0], 64, 128, 64);
  for (std::uint32_t axis = 0; axis < shape.rank; ++axis) {
    require("a side of the box", shape.box[axis], 1, 256, 1);
    require("an extent", shape.extents[axis], 1, std::uint64_t{1} << 32, 1);
    if (axis > 0) require("a pitch", shape.pitches[axis], 0, (std::uint64_t{1} << 40) - 16, 16);
  }
}

std::string whole_source(std::string_view kernel, std::string_view entry) {
  return fmt::format("{}\n{}{}{}", emulator_calls_text, emulator_prelude, kernel,
                     fmt::format(emulator_thunk, entry));
}

class EmulatorDevice final : public Device {
 public:
  EmulatorDevice() { info_.name = "emulator"; }

  std::string compiler_identity() override {
    return fmt::format("{} prelude={}", host_compiler_identity(), hash_text(whole_source("", "")));
  }

  std::string compile(const codegen::GeneratedKernel& kernel) override {
    return compile_host_library(whole_source(kernel.source, kernel.launch.entry),
                                kernel.has_main_loop);
  }

  std::unique_ptr<LoadedKernel> load(std::string_view binary,
                                     const codegen::LaunchDescription& launch) override {
    if (launch.threads == 0 || launch.threads > 1024 || launch.threads % 32 != 0) {
      fail(TILECAST_ERROR_INTERNAL, "kernel {} has {} threads, not 1 to 32 whole warps",
           launch.entry, launch.threads);
    }
    if (launch.cluster > 8) {
      fail(TILECAST_ERROR_INTERNAL, "kernel {} has clusters of {} blocks, over 8", launch.entry,
           launch.cluster);
    }
    return std::make_unique<EmulatorKernel>(load_from_memory(binary), launch);
  }

  void encode(const codegen::TensorMapShape& shape, codegen::TensorMap& map) override {
    require_encodable(shape);
    static_assert(sizeof shape <= sizeof map.words);
    map = {};
    std::memcpy(map.words, &shape, sizeof shape);
  }

  void* allocate(std::size_t bytes) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, bytes) != 0) {
      fail(TILECAST_ERROR_OUT_OF_MEMORY, "the emulator cannot allocate {} bytes", bytes);
    }
    const std::scoped_lock lock(mutex_);
    allocations_.insert(memory);
    return memory;
  }

  void free(void* memory) override {
    const std::scoped_lock lock(mutex_);
    if (allocations_.erase(memory) == 0) {
      refuse("memory {} was not allocated on the emulator, or is already freed", memory);
    }
    std::free(memory);
  }

  // Launches are over when they return, so there is nothing to order.
  void* borrow(std::size_t bytes, tilecast_stream /*stream*/) override { return allocate(bytes); }
  void give_back(void* memory, tilecast_stream /*stream*/) override { free(memory); }

  void copy(void* destination, const void* source, std::size_t bytes,
            tilecast_stream /*stream*/) override {
    require_host_memory(destination, "destination");
    require_host_memory(source, "source");
    std::memmove(destination, source, bytes);
  }

  void fill(void* memory, std::uint8_t value, std::size_t bytes, std::size_t rows,
            std::size_t pitch, tilecast_stream /*stream*/) override {
    if (bytes == 0 || rows == 0) return;
    require_host_memory(memory, "memory");
    for (std::size_t row = 0; row < rows; ++row) {
      std::memset(static_cast<char*>(memory) + row * pitch, value, bytes);
    }
  }

  void synchronize(tilecast_stream /*stream*/) override {}

 private:
  std::mutex mutex_;
  std::unordered_set<void*> allocations_;
};

}  // namespace

Device& emulator_device() {
  static auto* const device = new EmulatorDevice;
  return *device;
}

}  // namespace tilecast::runtime
