// The aims come from sweeps on an H100. Their common finding: as long as enough bytes are in
// flight, the fewer elements a thread has the better, since blocks then finish in address order.
#include "codegen/schedule/schedules.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tilecast::codegen {
namespace {

using tile::Extents;
using tile::warp_size;

/// What the cost model aims for.
struct Aim {
  std::int64_t vector = 16;
  std::int64_t elements = 16;  ///< In one thread.
  std::int64_t threads = 256;
  Extents tile{1, 0};       ///< Columns count only where a tile has several rows.
  std::int64_t lanes = 32;  ///< The most along a row, likewise.
};

std::int64_t power_of_two_above(std::int64_t value) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
}

/// Such jobs are short, so their last blocks count, and want to be small.
bool is_narrow(const KernelSpec& spec) { return spec.width != 0 && spec.width < 2048; }

Aim aim_along_rows(const KernelSpec& spec) {
  const bool small = spec.size == JobSize::small;
  const Prologue& prologue = spec.prologue;
  if (spec.operation == Operation::convert_scales) return {64, 64, 256};
  if (spec.operation == Operation::combine) {
    // One access of 16 bytes for each slot, and two where the slots are too few to fill the bus.
    const std::int64_t vector = spec.input == Format::fp32 ? 4 : 8;
    return {vector, spec.moe.top_k <= 2 && !small ? 2 * vector : vector, 128};
  }
  if (spec.members == Members::grouped)
    return {spec.operation == Operation::quantize ? 16 : 8, 32, 256};
  if (spec.operation == Operation::dequantize) return {8, 16, small ? 256 : 512};
  if (prologue.norm != Norm::none) return {8, 16, 448};
  if (needed_block(spec).columns == 0) return {16, small ? 32 : 16, small ? 224 : 192};
  if (spec.operation == Operation::amax) return {8, 32, 256};
  if (is_current(spec.scale) && spec.recipe == Recipe::tensor) return {8, 16, 256};
  const bool scatters_scales = reduces_blocks(spec) && spec.scales == ScaleLayout::column_major;
  if (prologue.any() || (!small && scatters_scales && is_narrow(spec))) return {8, 8, 256};
  return {16, 16, small || is_paired(spec.output) ? 256 : 512};
}

Aim aim_for_transposed_codes(const KernelSpec& spec) {
  const bool small = spec.size == JobSize::small;
  if (small && spec.recipe == Recipe::block_128x128) return {16, 64, 0, {128, 128}, 8};
  if (small && needed_block(spec).rows <= 64) return {16, 32, 0, {64, 64}, 4};
  // E2M1 is short of instructions, and more elements spread the cost of each thread's set-up.
  if (!is_paired(spec.output) || spec.stochastic) return {16, 32, 0, {128, 128}, 8};
  return {16, 64, 0, {spec.hadamard ? 64 : 128, 128}, 8};
}

Aim aim_over_rows(const KernelSpec& spec, Extents needed) {
  const bool small = spec.size == JobSize::small;
  Aim aim{8, 32, 0, {32, 128}, 8};
  if (spec.operation == Operation::sum_rows) return {4, 16, 0, {128, 32}, 8};
  if (transposes(spec)) {
    aim = {8, 32, 0, {128, 64}, 16};
    if (is_quantized(spec.output) && !spec.prologue.any()) aim = aim_for_transposed_codes(spec);
  } else if (spec.operation == Operation::amax && spec.prologue.norm == Norm::none) {
    aim = {4, 64, 0, {16, 1024}, 32};
  } else if (spec.recipe == Recipe::block_128x128) {
    aim = {16, small ? 64 : 16, 0, {128, 128}, 8};
    if (!small && is_narrow(spec)) aim = {8, 32, 0, {128, 128}, 16};
  } else if (!small && has_byte_scales(spec.recipe) && !spec.hadamard && !spec.prologue.any() &&
             !spec.stochastic) {
    aim = {16, 64, 0, {32, 512}, 8};  // Wide, for longer runs of rowwise scales.
  } else if (!spec.hadamard && spec.columnwise == Columnwise::no) {
    aim.lanes = 16;
  }
  if (spec.prologue.norm != Norm::none) aim.tile = {32, 256};
  // The compiler's time grows with a thread's elements times the work on each.
  const Prologue& prologue = spec.prologue;
  if (prologue.activation != Activation::none || prologue.norm != Norm::none ||
      (spec.stochastic && spec.hadamard)) {
    aim.elements = 16;
    aim.tile.columns = std::min<std::int64_t>(aim.tile.columns, 256);
  }
  if (needed.rows > aim.tile.rows || (needed.rows > 1 && aim.tile.rows % needed.rows != 0)) {
    aim.tile.rows = std::clamp<std::int64_t>(power_of_two_above(needed.rows), 16, 128);
    aim.tile.columns = std::min<std::int64_t>(aim.tile.columns, 8192 / aim.tile.rows);
  }
  if (needed.columns > 1)
    aim.tile.columns = std::max(aim.tile.columns, power_of_two_above(needed.columns));
  return aim;
}

Aim aim_of(const KernelSpec& spec) {
  Extents needed = needed_block(spec);
  // Tiles of a norm are swept, in strips that hold whole blocks.
  if (spec.prologue.norm != Norm::none && reduces_blocks(spec)) {
    needed.columns =
        scale_block(spec, spec.rowwise ? Direction::rowwise : Direction::columnwise).columns;
  } else if (needed.columns > 128) {
    needed.columns = 128;
  }
  Aim aim =
      needed.rows == 1 && !transposes(spec) ? aim_along_rows(spec) : aim_over_rows(spec, needed);
  if (spec.operation == Operation::convert_scales || spec.align >= aim.vector) return aim;
  const bool pairs = has_pairs(spec);
  aim.vector = std::max<std::int64_t>(spec.align, pairs ? 2 : 1);
  aim.lanes = spec.hadamard && !transposes(spec) ? std::min<std::int64_t>(aim.lanes, 8) : aim.lanes;
  if (aim.vector < 8)
    aim.elements = std::min<std::int64_t>(aim.elements, aim.tile.rows > 1 ? 32 : 16);
  return aim;
}

double octaves(std::int64_t value, std::int64_t ideal) {
  return std::abs(std::log2(static_cast<double>(value) / static_cast<double>(ideal)));
}

double cost_of(const KernelSpec& spec, const Aim& aim, const Schedule& schedule,
               const Tiling& tiling) {
  const AxisSchedule& columns = schedule.columns;
  const double cost = octaves(count(tiling.walk.reg), aim.elements);
  if (aim.tile.rows > 1) return cost + 0.5 * octaves(columns.lanes, aim.lanes);

  // Widths that are read on the device are taken to be typical.
  const std::int64_t width = spec.width != 0 ? spec.width : 2048;
  const std::int64_t tile = std::min(tiling.tile.columns, std::max(width, columns.extent()));
  const std::int64_t step = tiling.strip != 0 ? tiling.strip : tile;
  const std::int64_t covered =
      (width + tile - 1) / tile * ((tile + step - 1) / step) * columns.extent();
  // A run of lanes under 128 elements no longer fills a cache line of FP8.
  const std::int64_t line = std::min<std::int64_t>({128, width, tile});
  const std::int64_t run = std::int64_t{columns.vector} * columns.lanes;
  // More threads than this leave too few blocks on an SM to hide a barrier.
  const double crowding = schedule.threads > 512 ? 1.5 : 0;
  // Idle threads cost little beside the barrier that a whole row needs anyway.
  const double waste = needed_block(spec).columns == 0 ? 0.7 : 2;
  return cost + waste * octaves(covered, width) + 0.2 * octaves(schedule.threads, aim.threads) +
         0.5 * octaves(std::min(run, line), line) + 0.3 * octaves(columns.vector, aim.vector) +
         (tiling.strip != 0 ? 3 : 0) + (columns.warps > 1 ? 0.1 : 0) +
         (schedule.rows.repeats > 1 ? 0.05 : 0) + crowding;
}

AxisSchedule axis(std::int64_t vector, std::int64_t lanes, std::int64_t warps,
                  std::int64_t repeats) {
  const auto narrow = [](std::int64_t value) { return static_cast<std::uint8_t>(value); };
  return {narrow(vector), narrow(lanes), narrow(warps), narrow(repeats)};
}

/// Tiles of one row, or of a few that only add work to each thread.
std::vector<Schedule> candidates_along_rows(const KernelSpec& spec, const Aim& aim) {
  std::vector<Schedule> schedules;
  const std::int64_t needed = needed_block(spec).columns;
  const std::int64_t longest = needed != 0 ? needed : (spec.width != 0 ? spec.width : 2048);
  const auto add = [&](const AxisSchedule& columns) {
    const std::int64_t team = std::int64_t{columns.lanes} * columns.warps;
    const auto threads =
        static_cast<std::uint16_t>(std::max(aim.threads / team, std::int64_t{1}) * team);
    schedules.push_back({{}, columns, threads});
    const std::int64_t rows = aim.elements / (std::int64_t{columns.vector} * columns.repeats);
    if (rows > 1)
      schedules.push_back({axis(1, 1, 1, std::min<std::int64_t>(rows, 4)), columns, threads});
  };
  for (std::int64_t vector = aim.vector; vector == aim.vector || vector == 8; vector /= 2) {
    // Registers, and the compiler's time, allow this many accesses to a thread.
    const std::int64_t most_repeats = vector < 8 ? 16 : 64 / vector;
    for (std::int64_t repeats = 1; repeats <= most_repeats; ++repeats) {
      for (std::int64_t lanes = 1; lanes <= warp_size; lanes *= 2)
        add(axis(vector, lanes, 1, repeats));
      const std::int64_t per_warp = vector * warp_size * repeats;
      const std::int64_t warps = (longest + per_warp - 1) / per_warp;
      if (warps > 1) add(axis(vector, warp_size, warps <= 32 ? warps : 16, repeats));
    }
  }
  return schedules;
}

/// The ways to hold the aim's tile, each thread having adjacent rows.
std::vector<Schedule> candidates_over_rows(const Aim& aim) {
  std::vector<Schedule> schedules;
  const Extents tile = aim.tile;
  for (std::int64_t lanes = 1; lanes <= warp_size && lanes * aim.vector <= tile.columns;
       lanes *= 2) {
    const std::int64_t row_lanes = warp_size / lanes;
    const std::int64_t spans = tile.columns / (lanes * aim.vector);
    for (std::int64_t rows = std::min<std::int64_t>(16, tile.rows / row_lanes); rows >= 1;
         rows /= 2) {
      const std::int64_t row_warps = tile.rows / row_lanes / rows;
      for (std::int64_t repeats = 1; repeats <= std::min<std::int64_t>(spans, 16); repeats *= 2) {
        const std::int64_t warps = row_warps * spans / repeats;
        if (warps > 32) continue;
        schedules.push_back(
            {axis(rows, row_lanes, row_warps, 1), axis(aim.vector, lanes, spans / repeats, repeats),
             static_cast<std::uint16_t>(std::max<std::int64_t>(warps, 4) * warp_size)});
      }
    }
  }
  return schedules;
}

}  // namespace

std::vector<Schedule> ranked_schedules(const KernelSpec& spec) {
  if (is_scalar(spec)) return {{{}, {}, warp_size}};
  const Aim aim = aim_of(spec);
  std::vector<std::pair<double, Schedule>> costed;
  for (const Schedule& schedule :
       aim.tile.rows > 1 ? candidates_over_rows(aim) : candidates_along_rows(spec, aim)) {
    if (const std::optional<Tiling> tiling = tiling_of(spec, schedule)) {
      costed.emplace_back(cost_of(spec, aim, schedule, *tiling), schedule);
    }
  }
  std::ranges::stable_sort(costed, {}, &std::pair<double, Schedule>::first);
  std::vector<Schedule> ranked;
  ranked.reserve(costed.size());
  for (const auto& [cost, schedule] : costed) ranked.push_back(schedule);
  return ranked;
}

}  // namespace tilecast::codegen
