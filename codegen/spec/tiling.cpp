#include <bit>

#include "codegen/spec/schedules.h"

namespace tilecast::codegen {
namespace {

using tile::column_axis;
using tile::Extents;
using tile::row_axis;

tile::Layout walk_of(const Schedule& schedule) {
  tile::Layout walk;
  for (const int axis : {column_axis, row_axis}) {
    const AxisSchedule& along = axis == row_axis ? schedule.rows : schedule.columns;
    std::int64_t stride = 1;
    append_digits(walk.reg, axis, stride, along.vector);
    append_digits(walk.lane, axis, stride, along.lanes);
    append_digits(walk.warp, axis, stride, along.warps);
    append_digits(walk.reg, axis, stride, along.repeats);
  }
  return walk;
}

}  // namespace

Extents scale_block(const KernelSpec& spec) {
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
  }
  return {};
}

bool reduces_blocks(const KernelSpec& spec) {
  return spec.operation == Operation::quantize && spec.recipe != Recipe::tensor;
}

bool is_scalar(const KernelSpec& spec) {
  return spec.operation == Operation::clear_amax || spec.operation == Operation::scale_from_amax;
}

std::optional<Tiling> tiling_of(const KernelSpec& spec, const Schedule& schedule) {
  const Extents cover{schedule.rows.extent(), schedule.columns.extent()};
  if (cover.rows == 0 || cover.columns == 0 || !std::has_single_bit(schedule.columns.vector) ||
      schedule.threads > 1024 || schedule.threads % tile::warp_size != 0 ||
      schedule.threads % schedule.team() != 0) {
    return std::nullopt;
  }
  Tiling tiling{walk_of(schedule), cover};
  if (tiling.walk.defect() != nullptr) return std::nullopt;

  Extents block = scale_block(spec);
  if (reduces_blocks(spec) && block.columns == 0) block.columns = spec.width;
  Extents blocks{1, 1};
  for (const int axis : {row_axis, column_axis}) {
    if (block[axis] == 0 || (!reduces_blocks(spec) && block[axis] % cover[axis] == 0)) continue;
    if (cover[axis] % block[axis] == 0 && (axis == row_axis || spec.recipe != Recipe::row)) {
      blocks[axis] = cover[axis] / block[axis];
    } else if (axis == row_axis) {
      return std::nullopt;
    } else {
      tiling.tile.columns = block.columns;
      if (cover.columns < block.columns) tiling.strip = cover.columns;
    }
  }
  if (!tiling.walk.coarsened(tiling.tile, blocks)) return std::nullopt;
  return tiling;
}

}  // namespace tilecast::codegen
