// A layer of few tokens as two kernels: its GEMMs, which also do the work of all its other steps.
#pragma once

#include "runtime/moe/routing.h"
#include "runtime/ops/workspace_tensors.h"

namespace tilecast::runtime {

/// What they need in the workspace beside the layer's tensors.
struct FewTokensMemory {
  FewTokensMemory() = default;
  FewTokensMemory(WorkspaceTensors& workspace, const RoutingShape& shape, std::int64_t hidden,
                  std::int64_t width, codegen::Recipe activations);

  std::uint64_t arrivals = 0;
  /// The first GEMM's result in FP32, where the second quantizes it in groups.
  Place intermediate;
};

/// Gives a plan that has a layer's steps its fused ones, if it can have any.
void fuse_layer(Plan& plan, const FewTokensMemory& memory, std::int64_t given_tile_size);

}  // namespace tilecast::runtime
