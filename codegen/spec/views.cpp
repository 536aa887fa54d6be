#include "codegen/spec/views.h"

#include <utility>

#include "codegen/spec/rounding.h"

namespace tilecast::codegen {
namespace {

using tile::Extents;

Extents rowwise_block(const KernelSpec& spec) {
  const tilecast_recipe_info& recipe = info(spec.recipe);
  return {recipe.block_rows, has_group_size(spec.recipe) ? spec.group : recipe.block_columns};
}

Extents swapped(Extents extents) { return {extents.columns, extents.rows}; }

}  // namespace

Extents scale_block(const KernelSpec& spec, Direction direction) {
  return direction == Direction::rowwise ? rowwise_block(spec) : swapped(rowwise_block(spec));
}

Format scale_format(const KernelSpec& spec) {
  if (spec.recipe == Recipe::int4) return spec.integer_scales;
  const bool packed = spec.recipe != Recipe::tensor && spec.scales == ScaleLayout::packed_ue8m0;
  return packed ? Format::e8m0 : format_of(info(spec.recipe).scale_dtype);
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
