// The sizes that a caller, or the layer, gives the tables.
#pragma once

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

}  // namespace tilecast::runtime
