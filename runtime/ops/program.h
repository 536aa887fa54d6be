// Launches a user's program.
#pragma once

#include <span>

#include "runtime/ops/program_sections.h"
#include "tilecast/tensor.h"

namespace tilecast::runtime {

void launch_program(const std::shared_ptr<const Program>& program, tile::Extents domain,
                    std::span<const tilecast_tensor> tensors, std::span<const double> scalars,
                    tilecast_stream stream);

}  // namespace tilecast::runtime
