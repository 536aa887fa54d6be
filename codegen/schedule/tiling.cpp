#include <algorithm>
#include <bit>

#include "codegen/schedule/schedules.h"

namespace tilecast::codegen {
namespace {

using tile::column_axis;
using tile::Extents;
using tile::Layout;
using tile::row_axis;
using tile::warp_size;

void extend(Layout& walk, int axis, std::int64_t vector, std::int64_t lanes, std::int64_t warps,
            std::int64_t repeats) {
  std::int64_t stride = 1;
  append_digits(walk.reg, axis, stride, vector);
  append_digits(walk.lane, axis, stride, lanes);
  append_digits(walk.warp, axis, stride, warps);
  append_digits(walk.reg, axis, stride, repeats);
}

Layout walk_of(const Schedule& schedule) {
  Layout walk;
  for (const int axis : {column_axis, row_axis}) {
    const AxisSchedule& along = axis == row_axis ? schedule.rows : schedule.columns;
    extend(walk, axis, along.vector, along.lanes, along.warps, along.repeats);
  }
  return walk;
}

/// The same threads going down the columns: 16 rows in a thread, and 128 in a warp.
std::optional<Layout> cross_of(const Layout& walk, bool pairs) {
  const Extents cover = walk.cover();
  const std::int64_t elements = count(walk.reg);
  if (count(walk.lane) != warp_size || (pairs && elements < 4) ||
      !std::has_single_bit(static_cast<std::uint64_t>(cover.rows * cover.columns))) {
    return std::nullopt;
  }
  const auto down = std::min<std::int64_t>({16, cover.rows, pairs ? elements / 2 : elements});
  const auto across = std::min<std::int64_t>({4, cover.columns, elements / down});
  const std::int64_t column_lanes =
      std::min(warp_size / std::min<std::int64_t>(8, cover.rows / down), cover.columns / across);
  const std::int64_t row_lanes = warp_size / column_lanes;
  const std::int64_t column_warps =
      std::min(count(walk.warp), cover.columns / across / column_lanes);
  const std::int64_t row_warps = count(walk.warp) / column_warps;
  Layout cross;
  extend(cross, row_axis, down, row_lanes, row_warps, cover.rows / down / row_lanes / row_warps);
  extend(cross, column_axis, across, column_lanes, column_warps,
         cover.columns / across / column_lanes / column_warps);
  if (cross.cover() != cover) return std::nullopt;
  return cross;
}

/// The blocks whose scales the kernel reads or writes, in all its directions together.
Extents scaled_block(const KernelSpec& spec) {
  if (spec.recipe == Recipe::tensor || spec.operation == Operation::amax) return {1, 1};
  Extents block{1, 1};
  if (spec.rowwise) block = scale_block(spec, Direction::rowwise);
  if (spec.columnwise != Columnwise::no) {
    const Extents columnwise = scale_block(spec, Direction::columnwise);
    block.rows = columnwise.rows;
    if (!spec.rowwise) block.columns = columnwise.columns;
  }
  return spec.nvfp4_2d ? Extents{16, 16} : block;
}

/// Sets the tile's length along `axis`, and gives how many blocks that holds, or 0 if none fits.
std::int64_t fit_axis(const KernelSpec& spec, int axis, Tiling& tiling) {
  const std::int64_t cover = tiling.walk.cover()[axis];
  const std::int64_t needed = needed_block(spec)[axis];
  // A program may read one block's scale from several tiles, but computes it in one.
  std::int64_t block = std::max<std::int64_t>(scaled_block(spec)[axis], 1);
  if (!reduces_blocks(spec) && block % cover == 0) block = 1;
  if (needed > block) {
    if (needed % block != 0) return 0;
    block = needed;
  }
  const std::int64_t step = cover % block == 0 ? cover : block;
  std::int64_t& length = tiling.tile[axis];
  length = step;
  if (needed == 0) {
    if (step > cover) return 0;
    const bool known = axis == column_axis && spec.width != 0;
    const std::int64_t whole = known ? spec.width : (spec.wide ? max_elements : max_narrow_extent);
    length = (whole + step - 1) / step * step;
  }
  if (length > std::min(step, cover)) {
    if (tiling.strip != 0) return 0;
    tiling.strip = std::min(step, cover);
    tiling.sweep = axis;
  }
  return step / block;
}

std::int64_t lowest_bit(std::int64_t value) { return value & -value; }

}  // namespace

bool reduces_blocks(const KernelSpec& spec) {
  return spec.operation == Operation::quantize && spec.recipe != Recipe::tensor;
}

bool is_scalar(const KernelSpec& spec) {
  return spec.operation == Operation::clear_amax || spec.operation == Operation::scale_from_amax ||
         spec.operation == Operation::reserve_random;
}

bool transposes(const KernelSpec& spec) {
  const bool converts =
      spec.operation == Operation::quantize || spec.operation == Operation::dequantize;
  return spec.operation == Operation::transpose ||
         (converts && spec.columnwise == Columnwise::transposed);
}

Extents needed_block(const KernelSpec& spec) {
  if (spec.operation == Operation::sum_rows) return {0, 1};
  if (spec.operation == Operation::update_scales) return {1, 0};
  Extents block = reduces_blocks(spec) ? scaled_block(spec) : Extents{1, 1};
  const auto raise_rows = [&](std::int64_t least) {
    if (block.rows != 0) block.rows = std::max(block.rows, least);
  };
  if (spec.hadamard) raise_rows(tile::hadamard_size);
  if (spec.prologue.bias_gradient) raise_rows(bias_partial_rows);
  if (spec.prologue.norm != Norm::none) block.columns = 0;
  return block;
}

std::optional<Tiling> tiling_of(const KernelSpec& spec, const Schedule& schedule) {
  if (schedule.rows.extent() == 0 || schedule.columns.extent() == 0 ||
      !std::has_single_bit(schedule.columns.vector) || schedule.threads > 1024 ||
      schedule.threads % warp_size != 0 || schedule.threads % schedule.team() != 0) {
    return std::nullopt;
  }
  Tiling tiling;
  tiling.walk = walk_of(schedule);
  if (tiling.walk.defect() != nullptr) return std::nullopt;
  const bool pairs = has_pairs(spec);
  if (pairs && schedule.columns.vector < 2) return std::nullopt;
  if (transposes(spec)) {
    tiling.cross = cross_of(tiling.walk, pairs);
    if (!tiling.cross) return std::nullopt;
  }

  const Extents blocks{fit_axis(spec, row_axis, tiling), fit_axis(spec, column_axis, tiling)};
  if (blocks.rows == 0 || blocks.columns == 0) return std::nullopt;
  Extents held = tiling.tile;
  if (tiling.strip != 0) held[tiling.sweep] = tiling.strip;
  if (!tiling.walk.coarsened(held, blocks)) return std::nullopt;
  if (spec.hadamard) {
    const bool crosses = tiling.cross && !(tiling.strip != 0 && tiling.sweep == row_axis);
    const std::int64_t in_warp =
        crosses ? tile::hadamard_size : schedule.rows.vector * schedule.rows.lanes;
    if (in_warp % tile::hadamard_size != 0 || held.rows % tile::hadamard_size != 0)
      return std::nullopt;
  }

  const std::int64_t row_align =
      spec.hadamard ? tile::hadamard_size : (transposes(spec) ? spec.row_align : 1);
  const bool paired_columns =
      pairs && (spec.rowwise || spec.columnwise == Columnwise::untransposed);
  const std::int64_t align = std::max<std::int64_t>(spec.align, paired_columns ? 2 : 1);
  tiling.align = {std::min(row_align, lowest_bit(tiling.tile.rows | held.rows)),
                  std::min(align, lowest_bit(tiling.tile.columns | held.columns))};
  return tiling;
}

}  // namespace tilecast::codegen
