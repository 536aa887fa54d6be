#include "codegen/spec/schedules.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace tilecast::codegen {
namespace {

using tile::warp_size;

/// What the cost model aims for.
struct Aim {
  int vector = 16;
  int elements = 16;  ///< In one thread.
  int threads = 256;
};

Aim aim_of(const KernelSpec& spec) {
  const bool small = spec.size == JobSize::small;
  Aim aim;
  if (spec.operation == Operation::dequantize) aim = {8, small ? 16 : 32, 256};
  if (spec.operation == Operation::amax || spec.amax) aim = {8, 32, 256};
  if (spec.scale == ScaleSource::current || spec.scale == ScaleSource::current_kept) aim.vector = 8;
  if (reduces_blocks(spec) && spec.recipe == Recipe::row) aim = {8, small ? 16 : 32, 128};
  if (reduces_blocks(spec) && spec.recipe == Recipe::block_128x128)
    aim = {16, small ? 32 : 64, 256};
  aim.vector = std::min<int>(aim.vector, spec.align);
  if (aim.vector < 8) aim.elements = std::min(aim.elements, 16);
  return aim;
}

double octaves(double value, double ideal) { return std::abs(std::log2(value / ideal)); }

double cost_of(const KernelSpec& spec, const Aim& aim, const Schedule& schedule,
               const Tiling& tiling) {
  const AxisSchedule& columns = schedule.columns;
  const auto up = [](std::int64_t a, std::int64_t b) { return (a + b - 1) / b * b; };
  const double covered = static_cast<double>(up(spec.width, tiling.tile.columns)) /
                         static_cast<double>(tiling.tile.columns) *
                         static_cast<double>(up(tiling.tile.columns, columns.extent()));
  const auto elements = static_cast<double>(count(tiling.walk.reg));
  // A run of lanes under 128 elements no longer fills a cache line of FP8.
  const double line = std::min<double>(128, std::min<double>(spec.width, tiling.tile.columns));
  return 3 * std::log2(covered / static_cast<double>(spec.width)) +
         octaves(elements, aim.elements) + 0.2 * octaves(schedule.threads, aim.threads) +
         0.5 * std::max(0.0, std::log2(line / (columns.vector * columns.lanes))) +
         (tiling.strip != 0 ? 3 : 0) + (columns.warps > 1 ? 0.1 : 0) +
         0.05 * (schedule.rows.repeats > 1 ? 1 : 0);
}

/// Adds the ways to spread rows over the rest of a block, given how columns are spread.
void add_row_choices(const KernelSpec& spec, const Aim& aim, const AxisSchedule& columns,
                     std::vector<Schedule>& schedules) {
  const auto narrow = [](std::int64_t value) { return static_cast<std::uint8_t>(value); };
  const std::int64_t block_rows = reduces_blocks(spec) ? scale_block(spec).rows : 1;
  if (block_rows > 1) {
    if (columns.extent() != scale_block(spec).columns || columns.warps > 1) return;
    const int lanes = warp_size / columns.lanes;
    for (int warps = 4; warps <= 32 && lanes * warps <= block_rows; warps *= 2) {
      schedules.push_back({{1, narrow(lanes), narrow(warps), narrow(block_rows / lanes / warps)},
                           columns,
                           static_cast<std::uint16_t>(warps * warp_size)});
    }
    return;
  }
  const int team = columns.lanes * columns.warps;
  const auto threads = static_cast<std::uint16_t>(columns.warps > 1 ? team : aim.threads);
  schedules.push_back({{}, columns, threads});
  const int repeats = aim.elements / (columns.vector * columns.repeats);
  if (repeats > 1) schedules.push_back({{1, 1, 1, narrow(std::min(repeats, 4))}, columns, threads});
}

std::vector<Schedule> candidates(const KernelSpec& spec, const Aim& aim) {
  std::vector<Schedule> schedules;
  const auto vector = static_cast<std::uint8_t>(aim.vector);
  // Registers, and the compiler's time, allow this many accesses to a thread.
  const int most_repeats = aim.vector < 8 ? 16 : 64 / aim.vector;
  for (std::uint8_t lanes = 1; lanes <= warp_size; lanes *= 2) {
    const int most_warps = lanes == warp_size && reduces_blocks(spec) ? 32 : 1;
    for (int warps = 1; warps <= most_warps; ++warps) {
      if (warps > 1 && std::int64_t{vector} * warp_size * (warps - 1) >= spec.width) break;
      for (int repeats = 1; repeats <= most_repeats; ++repeats) {
        add_row_choices(
            spec, aim,
            {vector, lanes, static_cast<std::uint8_t>(warps), static_cast<std::uint8_t>(repeats)},
            schedules);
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
  for (const Schedule& schedule : candidates(spec, aim)) {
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
