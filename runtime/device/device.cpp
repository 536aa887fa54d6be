#include "runtime/device/device.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "runtime/device/cuda_context.h"
#include "runtime/device/cuda_driver.h"
#include "runtime/support/environment.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

/// The driver leaves these as they are, or zeroes them, for memory that it does not know.
struct PointerFacts {
  unsigned memory_type = 0;
  unsigned managed = 0;
  int ordinal = -1;

  CUresult read(decltype(&cuPointerGetAttributes) query, const void* pointer) {
    std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                          CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, 3> values{&memory_type, &managed, &ordinal};
    return query(attributes.size(), attributes.data(), values.data(),
                 reinterpret_cast<std::uintptr_t>(pointer));
  }
};

bool read_emulator_request() {
  const std::string value = environment_keyword("TILECAST_DEVICE");
  if (value.empty() || value == "auto") return false;
  if (value == "emulator") return true;
  refuse("TILECAST_DEVICE is '{}', but must be 'emulator' or 'auto'", value);
}

}  // namespace

bool emulator_requested() {
  static const bool requested = read_emulator_request();
  return requested;
}

Device& get_device(tilecast_device id) {
  if (id >= 0) return cuda_device(id);
  if (id == TILECAST_DEVICE_EMULATOR) return emulator_device();
  if (id != TILECAST_DEVICE_AUTO) {
    refuse("device is {}, but must be a GPU's number, TILECAST_DEVICE_AUTO or {}", id,
           "TILECAST_DEVICE_EMULATOR");
  }
  return emulator_requested() ? emulator_device() : cuda_device(current_gpu(driver()).value_or(0));
}

std::optional<tilecast_device> gpu_holding(const void* pointer) {
  const Driver& api = driver();
  if (pointer == nullptr) return std::nullopt;
  PointerFacts facts;
  api.check(facts.read(api.cuPointerGetAttributes, pointer), "find where memory lies");
  if (facts.memory_type == 0) return std::nullopt;
  // Every GPU can address pinned and managed memory, which may name none of them.
  return facts.ordinal >= 0 ? facts.ordinal : current_gpu(api).value_or(0);
}

std::optional<tilecast_device> gpu_holding(const void* pointer, tilecast_stream stream) {
  if (const std::optional<tilecast_device> gpu = gpu_holding(pointer)) return gpu;
  if (pointer == nullptr || is_host_memory(pointer)) return std::nullopt;
  return capturing_gpu(driver(), static_cast<CUstream>(stream));
}

bool is_host_memory(const void* pointer) {
  // Where a read of ours would fault, the kernel's gives an error.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot find where memory lies");
  }
  const bool readable = write(ends[1], pointer, 1) == 1;
  for (const int end : ends) close(end);
  return readable;
}

bool is_gpu_only_memory(const void* pointer) {
  if (pointer == nullptr) return false;
  void* library = dlopen(driver_library, RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  auto* query =
      reinterpret_cast<decltype(&cuPointerGetAttributes)>(dlsym(library, "cuPointerGetAttributes"));
  PointerFacts facts;
  const bool known = query != nullptr && facts.read(query, pointer) == CUDA_SUCCESS;
  dlclose(library);
  return known && facts.memory_type == CU_MEMORYTYPE_DEVICE && facts.managed == 0;
}

}  // namespace tilecast::runtime
