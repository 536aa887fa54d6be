// Which rows of a grouped GEMM are real.
#pragma once

#include "runtime/tuning/scratch.h"

namespace tilecast::runtime {

/// Has trials ignore the GEMM's padding rows and idle experts. False if it has no real row.
bool leave_out_padding(CallMemory& memory, const Step& gemm, Device& device,
                       tilecast_stream stream);

}  // namespace tilecast::runtime
