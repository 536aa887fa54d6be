#include "tools/cli/device.h"

#include <optional>

#include "tilecast/tilecast.hpp"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

/// Nothing if the library would use a GPU, and there is none.
std::optional<Device> library_default() {
  int64_t id = 0;
  const tilecast_status status =
      tilecast_device_get_attribute(TILECAST_DEVICE_AUTO, TILECAST_DEVICE_ID, &id);
  if (status == TILECAST_OK) return Device{static_cast<tilecast_device>(id)};
  const std::string reason = tilecast_last_error();
  if (status != TILECAST_ERROR_UNAVAILABLE || count_gpus() != 0) throw Error(status, reason);
  return std::nullopt;
}

}  // namespace

int64_t Device::attribute(tilecast_device_attribute which) const {
  int64_t value = 0;
  check(tilecast_device_get_attribute(id, which, &value));
  return value;
}

std::string Device::name() const {
  if (is_emulator()) return "the emulator";
  const char* product = nullptr;
  check(tilecast_device_get_name(id, &product));
  return fmt::format("{} (GPU {})", product, id);
}

int count_gpus() {
  int count = 0;
  check(tilecast_device_count(&count));
  return count;
}

Device default_device() { return library_default().value_or(Device{TILECAST_DEVICE_EMULATOR}); }

Device choose_device() {
  if (!library_default()) {
    report("note", "no GPU was found, so kernels run on the CPU, in the emulator");
  }
  return default_device();
}

}  // namespace tilecast::cli
