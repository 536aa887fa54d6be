// The sizes that a caller, or the layer, gives the tables.
#include <algorithm>
#include <cmath>

#include "runtime/moe/routing.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

void check_range(const char* name, std::int64_t value, std::int64_t least) {
  if (value < least || value > INT32_MAX) {
    refuse("{} is {}, but must be {} to {}", name, value, least, INT32_MAX);
  }
}

void check(const RoutingShape& shape) {
  check_range("tokens", shape.tokens, 0);
  check_range("top_k", shape.top_k, 1);
  check_range("experts", shape.experts, 1);
}

/// An expert with a second tile has its weights read twice. Few have more rows than two deviations
/// over the mean.
std::int64_t tile_for_uniform_routing(const RoutingShape& shape) {
  const auto tokens = static_cast<double>(shape.tokens);
  const double mean =
      tokens * static_cast<double>(shape.top_k) / static_cast<double>(shape.experts);
  const double rows = std::min(mean + 2 * std::sqrt(mean), tokens);
  std::int64_t size = 8;
  while (size < 128 && static_cast<double>(size) < rows) size *= 2;
  return size;
}

}  // namespace

std::int64_t default_tile_size(const RoutingShape& shape) {
  check(shape);
  const std::int64_t size = tile_for_uniform_routing(shape);
  if (size < 32 || size == 128 || size >= shape.tokens) return size;
  // Real routing gives a hot expert most tokens. With few experts a tile of twice the size holds
  // them, and its padding costs little. More tokens never get a smaller one, as workspaces need.
  return tile_for_uniform_routing({2 * size, shape.top_k, shape.experts}) >= size ? 2 * size : size;
}

std::int64_t most_tiles(const RoutingShape& shape, std::int64_t tile_size) {
  check(shape);
  if (tile_size < 8 || tile_size > 256 || tile_size % 8 != 0) {
    refuse("tile_size is {}, but must be a multiple of 8 from 8 to 256", tile_size);
  }
  const std::int64_t rows = shape.tokens * shape.top_k;
  return (rows + std::min(rows, shape.experts) * (tile_size - 1)) / tile_size;
}

}  // namespace tilecast::runtime
