// Device memory that the layer touches by itself. It goes by addresses, not by the current GPU.
#pragma once

#include "tilecast/device.h"

namespace tilecast::nvte {

/// The device that holds `memory`. If none does it is the current one, which will refuse it.
tilecast_device device_holding(void* memory);

/// An FP32 number that nobody reads, on the device that holds `neighbour`.
void* discarded_number_beside(void* neighbour);

}  // namespace tilecast::nvte
