// Device memory that the layer touches by itself. It goes by addresses, not by the current GPU.
#include <map>
#include <mutex>

#include "bindings/nvte/error.h"
#include "bindings/nvte/native.h"
#include "bindings/preparing.h"

namespace tilecast::nvte {

tilecast_device device_holding(void* memory) {
  std::int64_t id = 0;
  check(tilecast_device_get_attribute(TILECAST_DEVICE_AUTO, TILECAST_DEVICE_ID, &id));
  const auto current = static_cast<tilecast_device>(id);
  int gpus = 0;
  if (current != TILECAST_DEVICE_EMULATOR) check(tilecast_device_count(&gpus));
  if (gpus < 2 || memory == nullptr) return current;

  // An operation accepts a tensor that names a GPU only if its memory is there.
  Native probe;
  probe.set_data({memory, TILECAST_DTYPE_UINT8, {1, 1}});
  const Preparing preparing;
  for (int step = 0; step < gpus; ++step) {
    const tilecast_device gpu = (current + step) % gpus;
    check(tilecast_tensor_set_attribute(probe.handle(), TILECAST_TENSOR_DEVICE, gpu));
    if (tilecast_tensor_zero(probe.handle(), nullptr) == TILECAST_OK) return gpu;
  }
  return current;
}

void* discarded_number_beside(void* neighbour) {
  static std::mutex mutex;
  static auto& numbers = *new std::map<tilecast_device, void*>;
  const tilecast_device device = device_holding(neighbour);
  const std::scoped_lock lock(mutex);
  void*& number = numbers[device];
  if (number == nullptr) check(tilecast_memory_allocate(device, sizeof(float), &number));
  return number;
}

}  // namespace tilecast::nvte
