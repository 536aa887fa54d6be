// Launches a user's program.
#pragma once

#include <span>

#include "codegen/user/user_program.h"
#include "tilecast/tensor.h"

namespace tilecast::runtime {

void launch_program(const std::shared_ptr<const codegen::UserProgram>& shared, tile::Extents domain,
                    std::span<const tilecast_tensor> tensors, std::span<const double> scalars,
                    tilecast_stream stream);

}  // namespace tilecast::runtime
