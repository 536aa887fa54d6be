// The device that runs generated kernels on the CPU.
#pragma once

#include "runtime/device/device.h"

namespace tilecast::runtime {

Device& emulator_device();

}  // namespace tilecast::runtime
