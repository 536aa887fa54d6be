// How data and scales lie in memory, for the programs that access them and the runtime that checks
// their shapes.
#pragma once

#include "codegen/dialect/layout.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

enum class Direction : std::uint8_t { rowwise, columnwise };

/// The dialect's tile::Packing, without MLIR.
enum class Packing : std::uint8_t { none, words, swizzled_128x4, swizzled_8x4 };

/// How a view lies over the domain; the `view` type in tile_base.td explains the fields.
struct ViewShape {
  tile::Extents per{1, 1};
  bool transposed = false;
  Packing packing = Packing::none;
  tile::Extents pad{1, 1};
  std::int64_t align = 1;
  std::int64_t wrap = 0;
  std::int64_t shift = 0;
};

constexpr bool is_swizzled(Packing packing) {
  return packing == Packing::swizzled_128x4 || packing == Packing::swizzled_8x4;
}

constexpr bool has_group_size(Recipe recipe) {
  return recipe == Recipe::group || recipe == Recipe::int4;
}

/// INT4 also has whole rows, for which a spec's group is 0.
constexpr bool is_integer_group(std::int64_t size) {
  return size == 32 || size == 64 || size == 128;
}

/// The elements that share a stored scale; 0 stands for a whole axis.
tile::Extents scale_block(const KernelSpec& spec, Direction direction);

/// These two look at the recipe, group, scales, integer_scales, columnwise, members and align.
Format scale_format(const KernelSpec& spec);
ViewShape scale_view(const KernelSpec& spec, Direction direction);

/// The rows and the entries a row that `view` has in memory over `matrix`, padding included. Words
/// count as four entries.
tile::Extents stored_shape(const ViewShape& view, tile::Extents matrix);

}  // namespace tilecast::codegen
