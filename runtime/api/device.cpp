#include "tilecast/device.h"

#include "runtime/device/cuda_driver.h"
#include "runtime/device/device.h"
#include "runtime/device/nvrtc.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;

namespace {

std::int64_t read_attribute(const DeviceInfo& info, tilecast_device_attribute attribute) {
  switch (attribute) {
    case TILECAST_DEVICE_COMPUTE_CAPABILITY:
      return info.target.sm;
    case TILECAST_DEVICE_SM_COUNT:
      return info.sm_count;
    case TILECAST_DEVICE_MEMORY_BYTES:
      return info.memory_bytes;
    case TILECAST_DEVICE_DRIVER_VERSION:
      return info.driver_version;
    case TILECAST_DEVICE_NVRTC_VERSION:
      return nvrtc_version();
    case TILECAST_DEVICE_ID:
      return info.id;
  }
  refuse("attribute is {}, which is not a tilecast_device_attribute", static_cast<int>(attribute));
}

}  // namespace

tilecast_status tilecast_device_count(int* count) {
  return guard(__func__, [&] { required(count, "count") = gpu_count(); });
}

tilecast_status tilecast_device_get_attribute(tilecast_device device,
                                              tilecast_device_attribute attribute, int64_t* value) {
  return guard(__func__, [&] {
    int64_t& result = required(value, "value");
    result = read_attribute(get_device(device).info(), attribute);
  });
}

tilecast_status tilecast_device_get_name(tilecast_device device, const char** name) {
  return guard(__func__, [&] {
    const char*& result = required(name, "name");
    result = get_device(device).info().name.c_str();
  });
}

tilecast_status tilecast_memory_allocate(tilecast_device device, size_t bytes, void** memory) {
  return guard(__func__, [&] {
    void*& result = required(memory, "memory");
    Device& owner = get_device(device);
    result = bytes == 0 ? nullptr : owner.allocate(bytes);
  });
}

tilecast_status tilecast_memory_free(tilecast_device device, void* memory) {
  return guard(__func__, [&] {
    if (memory != nullptr) get_device(device).free(memory);
  });
}

tilecast_status tilecast_memory_copy(tilecast_device device, void* destination, const void* source,
                                     size_t bytes, tilecast_stream stream) {
  return guard(__func__, [&] {
    Device& owner = get_device(device);
    if (bytes == 0) return owner.synchronize(stream);
    required(static_cast<const char*>(destination), "destination");
    required(static_cast<const char*>(source), "source");
    owner.copy(destination, source, bytes, stream);
  });
}

tilecast_status tilecast_memory_fill(tilecast_device device, void* memory, uint8_t value,
                                     size_t bytes, tilecast_stream stream) {
  return guard(__func__, [&] {
    Device& owner = get_device(device);
    if (bytes == 0) return;
    required(static_cast<const char*>(memory), "memory");
    if (!owner.info().target.is_emulator() && !gpu_holding(memory, stream)) {
      refuse("memory is {}, but the device is GPU {}",
             is_host_memory(memory) ? "on the host" : "not allocated", owner.info().id);
    }
    owner.fill(memory, value, bytes, 1, bytes, stream);
  });
}

tilecast_status tilecast_stream_synchronize(tilecast_device device, tilecast_stream stream) {
  return guard(__func__, [&] { get_device(device).synchronize(stream); });
}
