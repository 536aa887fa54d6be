#include "codegen/schedule/schedules.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace tilecast::codegen {
namespace {

using tile::column_axis;
using tile::Extents;
using tile::lowest_bit;
using tile::row_axis;
using tile::warp_size;

/// The elements of a given tile that a team holds at once: by choice, and if its blocks leave none.
constexpr std::int64_t usual_held = 16384;
constexpr std::int64_t max_held = 32768;
constexpr std::int64_t max_odd_factor = 63;

/// The least power of two of the longest blocks that covers `extent`.
std::int64_t cover_of(const Needs& needs, int axis, std::int64_t extent) {
  std::int64_t cover = needs.longest_block(axis);
  while (cover < extent) cover *= 2;
  return cover;
}

/// The part of a given tile that a team holds at once: all of it, or a strip along one axis.
Extents held_part(const Needs& needs) {
  const Extents tile = needs.tile;
  const Extents cover{cover_of(needs, row_axis, tile.rows),
                      cover_of(needs, column_axis, tile.columns)};
  if (cover.rows * cover.columns <= usual_held) return tile;
  const int longer = tile.rows >= tile.columns ? row_axis : column_axis;
  for (const int axis : {longer, 1 - longer}) {
    const std::int64_t across = cover[1 - axis];
    Extents strip = tile;
    strip[axis] = needs.longest_block(axis);
    while (2 * strip[axis] * across <= (across == 1 ? 4096 : 8192)) strip[axis] *= 2;
    if (strip[axis] < tile[axis] && strip[axis] * across <= max_held) return strip;
  }
  if (cover.rows * cover.columns <= max_held) return tile;
  throw SpecError(
      fmt::format("the tile is too large: no strip of whole blocks across it is within the limit "
                  "of {} elements",
                  max_held));
}

double octaves(std::int64_t value, std::int64_t ideal) {
  return std::abs(std::log2(static_cast<double>(value) / static_cast<double>(ideal)));
}

double cost_of(const Needs& needs, const Aim& aim, const Schedule& schedule, const Tiling& tiling) {
  const AxisSchedule& columns = schedule.columns;
  const double cost = octaves(count(tiling.walk.reg), aim.elements);
  if (aim.tile.rows > 1) return cost + 0.5 * octaves(columns.lanes, aim.lanes);

  // Widths that are read on the device are taken to be typical.
  const std::int64_t width = needs.width != 0 ? needs.width : 2048;
  const std::int64_t tile = std::min(tiling.tile.columns, std::max(width, columns.extent()));
  const bool rereads = tiling.strip != 0 && tiling.sweep == column_axis;
  const std::int64_t step = rereads ? tiling.strip : tile;
  const std::int64_t covered =
      (width + tile - 1) / tile * ((tile + step - 1) / step) * columns.extent();
  // A run of lanes under 128 elements no longer fills a cache line of FP8.
  const std::int64_t line = std::min<std::int64_t>({128, width, tile});
  const std::int64_t run = std::int64_t{columns.vector} * columns.lanes;
  if (rereads && aim.sweeping_team != 0) {
    return 4 + octaves(schedule.team(), aim.sweeping_team) + octaves(count(tiling.walk.reg), 32) +
           0.3 * octaves(columns.vector, aim.vector);
  }
  // More threads than this leave too few blocks on an SM to hide a barrier.
  const double crowding = schedule.threads > 512 ? 1.5 : 0;
  // Idle threads cost little beside the barrier that a whole row needs anyway.
  const double waste = needs.reduced.columns == 0 ? 0.7 : 2;
  // Going down the rows, several at a time share their barriers.
  const double more_rows = tiling.strip != 0 && !rereads ? -0.05 : 0.05;
  const double length =
      aim.tile.columns != 0 ? 0.2 * octaves(columns.extent(), aim.tile.columns) : 0;
  return cost + length + waste * octaves(covered, width) +
         0.2 * octaves(schedule.threads, aim.threads) + 0.5 * octaves(std::min(run, line), line) +
         0.3 * octaves(columns.vector, aim.vector) + (rereads ? 3 : 0) +
         (columns.warps > 1 ? 0.1 : 0) + (schedule.rows.repeats > 1 ? more_rows : 0) + crowding;
}

/// Tiles of one row, or of a few that only add work to each thread.
std::vector<Schedule> candidates_along_rows(const Needs& needs, const Aim& aim) {
  std::vector<Schedule> schedules;
  const std::int64_t needed = needs.reduced.columns;
  const std::int64_t longest =
      needed != 0 ? std::max(needed, aim.tile.columns) : (needs.width != 0 ? needs.width : 2048);
  const auto add = [&](const AxisSchedule& columns) {
    const std::int64_t team = std::int64_t{columns.lanes} * columns.warps;
    const auto threads =
        static_cast<std::uint16_t>(std::max(aim.threads / team, std::int64_t{1}) * team);
    schedules.push_back({{}, columns, threads});
    const std::int64_t rows = aim.elements / (std::int64_t{columns.vector} * columns.repeats);
    if (rows > 1)
      schedules.push_back(
          {axis_schedule(1, 1, 1, std::min<std::int64_t>(rows, 4)), columns, threads});
  };
  for (std::int64_t vector = aim.vector; vector == aim.vector || vector == 8; vector /= 2) {
    // Registers, and the compiler's time, allow this many accesses to a thread.
    const std::int64_t most_repeats = vector < 8 ? 16 : 64 / vector;
    for (std::int64_t repeats = 1; repeats <= most_repeats; ++repeats) {
      for (std::int64_t lanes = 1; lanes <= warp_size; lanes *= 2)
        add(axis_schedule(vector, lanes, 1, repeats));
      const std::int64_t per_warp = vector * warp_size * repeats;
      const std::int64_t warps = (longest + per_warp - 1) / per_warp;
      if (warps > 1)
        add(axis_schedule(
            vector, warp_size,
            warps <= 32 ? warps : std::max<std::int64_t>(aim.sweeping_team / warp_size, 16),
            repeats));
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
            {axis_schedule(rows, row_lanes, row_warps, 1),
             axis_schedule(aim.vector, lanes, spans / repeats, repeats),
             static_cast<std::uint16_t>(std::max<std::int64_t>(warps, 4) * warp_size)});
      }
    }
  }
  return schedules;
}

}  // namespace

Schedule deal(const Needs& needs, Extents extents, std::int64_t elements, int along,
              std::int64_t vector) {
  const auto take = [&](int from, std::int64_t most) {
    const std::int64_t share = std::clamp<std::int64_t>(most, 1, extents[from]);
    extents[from] /= share;
    return static_cast<std::uint8_t>(share);
  };
  // An odd factor ends the run of adjacent elements.
  for (const std::int64_t block : needs.blocks[along]) {
    if (block != lowest_bit(block)) vector = std::min(vector, lowest_bit(block));
  }
  const int across = 1 - along;
  AxisSchedule near;
  AxisSchedule far;
  // 4-bit elements change layouts in pairs, along either axis.
  const bool keeps_pair = needs.pairs && needs.transposes && extents[across] > 1;
  near.vector = take(along, std::min(vector, keeps_pair ? elements / 2 : elements));
  far.vector = take(across, elements / near.vector);
  near.repeats = take(along, elements / near.vector / far.vector);
  // Across warps, each column would take a trip through shared memory.
  const std::int64_t warp_rows = along == row_axis ? 1 : needs.warp_rows;
  near.lanes =
      take(along, warp_size / std::clamp<std::int64_t>(warp_rows / far.vector, 1, extents[across]));
  far.lanes = take(across, warp_size / near.lanes);
  near.warps = take(along, warp_size);
  far.warps = take(across, warp_size);
  return along == row_axis ? Schedule{near, far} : Schedule{far, near};
}

Aim generic_aim(const Needs& needs) {
  const Extents held = held_part(needs);
  const Extents cover{cover_of(needs, row_axis, held.rows),
                      cover_of(needs, column_axis, held.columns)};
  const std::int64_t all = cover.rows * cover.columns;
  const std::int64_t spread = lowest_bit(all);
  if (all / spread > max_odd_factor) {
    throw SpecError(fmt::format("the blocks' sizes have the odd factor {}, over the limit of {}",
                                all / spread, max_odd_factor));
  }
  // With an odd factor, a thread may have up to half as many again as 32 or 16 elements.
  const std::uint64_t most = needs.warp_rows > 1 || needs.transposes || all > 4096 ? 48 : 24;
  const auto wanted = static_cast<std::int64_t>(std::bit_floor(most / (all / spread)));
  const std::int64_t least = needs.pairs ? 2 : 1;
  const std::int64_t elements = std::min(spread, std::max({wanted, least * least, spread / 1024}));
  const std::int64_t align = lowest_bit(needs.tile.columns | held.columns | needs.align.columns);
  // Each team of a block has its own buffers to cross in.
  const bool crosses = needs.transposes && held.rows > 1 && elements < spread;
  return {std::clamp<std::int64_t>(align, least, held.rows == 1 ? 16 : 8),
          elements,
          crosses ? 128 : 256,
          {lowest_bit(cover.rows), lowest_bit(cover.columns)}};
}

std::vector<Schedule> ranked_schedules(const Needs& needs, const Aim& aim) {
  if (needs.has_tile()) {
    Schedule dealt = deal(needs, aim.tile, aim.elements, column_axis, aim.vector);
    dealt.threads = static_cast<std::uint16_t>(std::max(dealt.team(), aim.threads));
    return {dealt};
  }
  std::vector<std::pair<double, Schedule>> costed;
  for (const Schedule& schedule :
       aim.tile.rows > 1 ? candidates_over_rows(aim) : candidates_along_rows(needs, aim)) {
    if (const std::optional<Tiling> tiling = tiling_of(needs, schedule)) {
      costed.emplace_back(cost_of(needs, aim, schedule, *tiling), schedule);
    }
  }
  std::ranges::stable_sort(costed, {}, &std::pair<double, Schedule>::first);
  std::vector<Schedule> ranked;
  ranked.reserve(costed.size());
  for (const auto& [cost, schedule] : costed) ranked.push_back(schedule);
  return ranked;
}

}  // namespace tilecast::codegen
