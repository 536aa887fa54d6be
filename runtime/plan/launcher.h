// The one way from steps to a device.
#pragma once

#include "runtime/plan/plan.h"

namespace tilecast::runtime {

/// Launches the steps back to back, or none if a grid is too large. Allocates nothing.
void launch(std::span<const Step> steps, const Kernels& kernels, Device& device,
            const Relocation& relocation, tilecast_stream stream);

}  // namespace tilecast::runtime
