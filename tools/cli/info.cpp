// The commands that show the machine and its cache.
#include "tilecast/cache.h"
#include "tilecast/tilecast.hpp"
#include "tools/cli/commands.h"
#include "tools/cli/device.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

void print_fact(std::string_view name, std::string_view value) {
  print_line(fmt::format("{:<10}{}", name, value));
}

std::string cuda_version(int64_t version) {
  return version == 0 ? "not found" : fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

std::string describe(Device gpu) {
  const int64_t capability = gpu.attribute(TILECAST_DEVICE_COMPUTE_CAPABILITY);
  return fmt::format("{}: compute capability {}.{}, {} SMs, {}", gpu.name(), capability / 10,
                     capability % 10, gpu.attribute(TILECAST_DEVICE_SM_COUNT),
                     byte_count(gpu.attribute(TILECAST_DEVICE_MEMORY_BYTES)));
}

const char* directory() {
  const char* path = nullptr;
  check(tilecast_cache_get_directory(&path));
  return path;
}

int64_t attribute(tilecast_cache_attribute which) {
  int64_t value = 0;
  check(tilecast_cache_get_attribute(which, &value));
  return value;
}

}  // namespace

void run_info() {
  const Device emulator{TILECAST_DEVICE_EMULATOR};
  print_fact("tilecast", tilecast_version());
  print_fact("NVRTC", cuda_version(emulator.attribute(TILECAST_DEVICE_NVRTC_VERSION)));
  const int gpus = count_gpus();
  if (gpus == 0) {
    print_fact("GPU", "none found");
  } else {
    print_fact("Driver",
               "CUDA " + cuda_version(Device{0}.attribute(TILECAST_DEVICE_DRIVER_VERSION)));
  }
  for (int id = 0; id < gpus; ++id) print_fact("GPU", describe({id}));
  print_fact("Runs on", default_device().name());
}

void run_cache_info() {
  const char* path = directory();
  const int64_t limit = attribute(TILECAST_CACHE_LIMIT_BYTES);
  print_line(fmt::format("Directory {}\nKernels   {}\nSize      {}\nLimit     {}", path,
                         attribute(TILECAST_CACHE_KERNELS),
                         byte_count(attribute(TILECAST_CACHE_BYTES)),
                         limit == INT64_MAX ? "none" : byte_count(limit)));
}

void run_cache_clear() {
  const int64_t kernels = attribute(TILECAST_CACHE_KERNELS);
  check(tilecast_cache_clear());
  print_line(
      fmt::format("Removed {} kernel{} from {}", kernels, kernels == 1 ? "" : "s", directory()));
}

}  // namespace tilecast::cli
