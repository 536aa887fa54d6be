// The device that the command works on.
#pragma once

#include <cstdint>
#include <string>

#include "tilecast/device.h"

namespace tilecast::cli {

struct Device {
  tilecast_device id;

  [[nodiscard]] bool is_emulator() const { return id == TILECAST_DEVICE_EMULATOR; }
  [[nodiscard]] int64_t attribute(tilecast_device_attribute which) const;
  /// "NVIDIA H200 (GPU 0)" or "the emulator".
  [[nodiscard]] std::string name() const;
};

int count_gpus();

/// The library's default device, or the emulator where that would be a GPU and there is none.
Device default_device();

/// default_device(), with a note if the emulator stands in for a GPU.
Device choose_device();

}  // namespace tilecast::cli
