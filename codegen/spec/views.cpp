#include "codegen/spec/views.h"

#include <utility>

#include "codegen/spec/rounding.h"

namespace tilecast::codegen {
namespace {

using tile::Extents;

Extents rowwise_block(const KernelSpec& spec) {
  switch (spec.recipe) {
    case Recipe::tensor:
      return {0, 0};
    case Recipe::group:
      return {1, spec.group};
    case Recipe::row:
      return {1, 0};
    case Recipe::block_1x128:
      return {1, 128};
    case Recipe::block_128x128:
      return {128, 128};
    case Recipe::mxfp8:
    case Recipe::mxfp4:
      return {1, 32};
    case Recipe::nvfp4:
      return {1, 16};
  }
  return {};
}

Extents swapped(Extents extents) { return {extents.columns, extents.rows}; }

}  // namespace

Extents scale_block(const KernelSpec& spec, Direction direction) {
  return direction == Direction::rowwise ? rowwise_block(spec) : swapped(rowwise_block(spec));
}

Format scale_format(const KernelSpec& spec) {
  if (spec.recipe == Recipe::tensor) return Format::fp32;
  if (spec.recipe == Recipe::nvfp4) return Format::e4m3;
  const bool exponents = has_byte_scales(spec.recipe) || spec.scales == ScaleLayout::packed_ue8m0;
  return exponents ? Format::e8m0 : Format::fp32;
}

ViewShape scale_view(const KernelSpec& spec, Direction direction) {
  ViewShape view{.per = scale_block(spec, direction)};
  if (spec.recipe == Recipe::tensor) return view;
  switch (spec.scales) {
    case ScaleLayout::row_major:
      break;
    case ScaleLayout::column_major:
      view.transposed = true;
      view.pad = {4, 1};
      break;
    case ScaleLayout::packed_ue8m0:
      view.packing = Packing::words;
      view.pad = {4, 4};
      break;
    case ScaleLayout::padded:
      view.pad = {has_byte_scales(spec.recipe) ? 128 : 1, 4};
      break;
    case ScaleLayout::swizzled_128x4:
      view.packing = Packing::swizzled_128x4;
      view.pad = {128, 4};
      break;
    case ScaleLayout::swizzled_8x4:
      view.packing = Packing::swizzled_8x4;
      view.pad = {8, 4};
      break;
  }
  if (direction == Direction::columnwise) {
    view.pad = swapped(view.pad);
    const bool follows_data =
        spec.scales == ScaleLayout::row_major || spec.scales == ScaleLayout::padded;
    view.transposed = follows_data ? spec.columnwise != Columnwise::untransposed : !view.transposed;
    // A thread then has the scales of neighbouring columns, and single bytes would swamp L2.
    if (follows_data && !view.transposed && view.per.columns == 1 &&
        spec.members != Members::grouped) {
      view.align = spec.align;
    }
  }
  return view;
}

Extents stored_shape(const ViewShape& view, Extents matrix) {
  Extents entries;
  for (const int axis : {tile::row_axis, tile::column_axis}) {
    const std::int64_t real = view.per[axis] == 0 ? 1 : ceil_div(matrix[axis], view.per[axis]);
    entries[axis] = ceil_div(real, view.pad[axis]) * view.pad[axis];
  }
  if (view.transposed) entries = swapped(entries);
  if (view.packing == Packing::words) return {ceil_div(entries.columns, 4), entries.rows * 4};
  return entries;
}

}  // namespace tilecast::codegen
