// A GPU, through the driver API and NVRTC.
#pragma once

#include "runtime/device/device.h"

namespace tilecast::runtime {

/// Throws if there is no such GPU. Creates no context.
Device& cuda_device(int ordinal);

}  // namespace tilecast::runtime
