#include <algorithm>
#include <bit>

#include "codegen/schedule/schedules.h"

namespace tilecast::codegen {
namespace {

using tile::column_axis;
using tile::Extents;
using tile::Layout;
using tile::lowest_bit;
using tile::row_axis;
using tile::warp_size;

/// Puts the odd factors of the blocks along `axis` into registers, each where its block ends.
void insert_odd_digits(Layout& walk, const Needs& needs, int axis) {
  for (std::int64_t inner = 1; const std::int64_t block : needs.blocks[axis]) {
    const std::int64_t stride = inner * lowest_bit(block / inner);
    inner = block;
    if (stride == block) continue;
    for (tile::Digits* digits : {&walk.reg, &walk.lane, &walk.warp}) {
      for (tile::Digit& digit : *digits) {
        if (digit.axis == axis && digit.stride >= stride) digit.stride *= block / stride;
      }
    }
    walk.reg.push_back({axis, stride, block / stride});
  }
}

/// Neighbouring threads lie along `leading`.
Layout walk_of(const Needs& needs, const Schedule& schedule, int leading) {
  Layout walk;
  // A relayout runs along the first register's axis, which in a given tile may be the other one.
  tile::Digits last;
  for (const int axis : {leading, 1 - leading}) {
    const AxisSchedule& along = axis == row_axis ? schedule.rows : schedule.columns;
    std::int64_t stride = 1;
    append_digits(walk.reg, axis, stride, along.vector);
    append_digits(walk.lane, axis, stride, along.lanes);
    append_digits(walk.warp, axis, stride, along.warps);
    append_digits(needs.has_tile() ? last : walk.reg, axis, stride, along.repeats);
  }
  if (!needs.has_tile()) return walk;
  walk.reg.insert(walk.reg.end(), last.rbegin(), last.rend());
  for (const int axis : {column_axis, row_axis}) insert_odd_digits(walk, needs, axis);
  return walk;
}

/// The same threads going down the columns: by choice, 16 rows in a thread and 128 in a warp.
std::optional<Schedule> cross_of(const Needs& needs, const Schedule& schedule, Extents align) {
  const Extents cover{schedule.rows.extent(), schedule.columns.extent()};
  const std::int64_t elements = cover.rows * cover.columns / schedule.team();
  const bool pairs = needs.pairs;
  if (!std::has_single_bit(static_cast<std::uint64_t>(cover.rows * cover.columns))) return {};
  if (needs.has_tile()) {
    return deal(needs, cover, elements, row_axis,
                std::max<std::int64_t>(align.rows, pairs ? 2 : 1));
  }
  if (schedule.team() < warp_size || (pairs && elements < 4)) return {};
  const std::int64_t warps = schedule.team() / warp_size;
  const auto down = std::min<std::int64_t>({16, cover.rows, pairs ? elements / 2 : elements});
  const auto across = std::min<std::int64_t>({4, cover.columns, elements / down});
  const std::int64_t column_lanes =
      std::min(warp_size / std::min<std::int64_t>(8, cover.rows / down), cover.columns / across);
  const std::int64_t row_lanes = warp_size / column_lanes;
  const std::int64_t column_warps = std::min(warps, cover.columns / across / column_lanes);
  const std::int64_t row_warps = warps / column_warps;
  return Schedule{
      axis_schedule(down, row_lanes, row_warps, cover.rows / down / row_lanes / row_warps),
      axis_schedule(across, column_lanes, column_warps,
                    cover.columns / across / column_lanes / column_warps)};
}

/// Sets the tile's length along `axis`, and gives how many blocks a team holds, or 0 if none fits.
std::int64_t fit_axis(const Needs& needs, int axis, Tiling& tiling) {
  const std::int64_t cover = tiling.walk.cover()[axis];
  std::int64_t block = needs.longest_block(axis);
  // A program may read one block's scale from several tiles, but computes it in one.
  if (!needs.has_tile() && needs.reduced[axis] == 1 && block % cover == 0) block = 1;
  const std::int64_t step = cover % block == 0 ? cover : block;
  std::int64_t& length = tiling.tile[axis];
  length = step;
  if (needs.has_tile()) {
    length = needs.tile[axis];
    if (step != cover || cover >= 2 * length) return 0;
  } else if (needs.reduced[axis] == 0) {
    if (step > cover) return 0;
    const bool known = axis == column_axis && needs.width != 0;
    const std::int64_t whole =
        known ? needs.width : (needs.wide ? max_elements : max_narrow_extent);
    length = (whole + step - 1) / step * step;
  }
  if (length > std::min(step, cover)) {
    if (tiling.strip != 0) return 0;
    tiling.strip = std::min(step, cover);
    tiling.sweep = axis;
  }
  return std::min(step, length) / block;
}

}  // namespace

std::optional<Tiling> tiling_of(const Needs& needs, const Schedule& schedule) {
  if (schedule.rows.extent() == 0 || schedule.columns.extent() == 0 ||
      !std::has_single_bit(schedule.columns.vector) || schedule.threads > 1024 ||
      schedule.threads % warp_size != 0 || schedule.threads % schedule.team() != 0) {
    return std::nullopt;
  }
  Tiling tiling;
  tiling.walk = walk_of(needs, schedule, column_axis);
  if (tiling.walk.defect() != nullptr) return std::nullopt;
  // A given tile may have its pairs in one column, or in no view at all; the passes know.
  if (needs.pairs && !needs.has_tile() && schedule.columns.vector < 2) return std::nullopt;

  const Extents blocks{fit_axis(needs, row_axis, tiling), fit_axis(needs, column_axis, tiling)};
  if (blocks.rows == 0 || blocks.columns == 0) return std::nullopt;
  Extents held = tiling.tile;
  if (tiling.strip != 0) held[tiling.sweep] = tiling.strip;
  if (!tiling.walk.coarsened(held, blocks)) return std::nullopt;
  // Columns are swapped by flipping a bit of a register's, a lane's or a warp's number.
  const AxisSchedule& columns = schedule.columns;
  if (held.columns % needs.swapped != 0 ||
      (std::int64_t{columns.vector} * columns.lanes < needs.swapped &&
       !std::has_single_bit(columns.warps))) {
    return std::nullopt;
  }
  for (const int axis : {row_axis, column_axis}) {
    tiling.align[axis] = lowest_bit(needs.align[axis] | tiling.tile[axis] | held[axis]);
  }
  if (needs.transposes && (!needs.has_tile() || (held.rows > 1 && schedule.team() > 1))) {
    const std::optional<Schedule> cross = cross_of(needs, schedule, tiling.align);
    if (!cross) return std::nullopt;
    tiling.cross = walk_of(needs, *cross, row_axis);
    if (tiling.cross->cover() != tiling.walk.cover()) return std::nullopt;
  }
  if (needs.hadamard) {
    const bool crosses = tiling.cross && !(tiling.strip != 0 && tiling.sweep == row_axis);
    const std::int64_t in_warp =
        crosses ? tile::hadamard_size : schedule.rows.vector * schedule.rows.lanes;
    if (in_warp % tile::hadamard_size != 0 || held.rows % tile::hadamard_size != 0)
      return std::nullopt;
  }
  return tiling;
}

}  // namespace tilecast::codegen
