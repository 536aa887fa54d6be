// The sizes that a caller, or the layer, gives the tables.
#pragma once

#include <algorithm>
#include <cstdint>

namespace tilecast::runtime {

struct RoutingShape {
  std::int64_t tokens;
  std::int64_t top_k;
  std::int64_t experts;
};

// tilecast/moe.h documents these two. They refuse sizes that no routing can have.
std::int64_t default_tile_size(const RoutingShape& shape);
std::int64_t most_tiles(const RoutingShape& shape, std::int64_t tile_size);

/// `given` unless it is 0, or else the default for the experts of all ranks.
inline std::int64_t layer_tile_size(RoutingShape shape, std::int64_t all_experts,
                                    std::int64_t given) {
  shape.experts = std::max(shape.experts, all_experts);
  return given != 0 ? given : default_tile_size(shape);
}

}  // namespace tilecast::runtime
