#pragma once

#include <memory>

#include "tools/cli/measure/timer.h"

namespace tilecast::cli {

/// Rotates buffers past L2, captures many launches in a CUDA graph, and takes the median replay.
/// Makes the GPU's primary context current.
std::unique_ptr<Timer> make_gpu_timer(Device gpu);

}  // namespace tilecast::cli
