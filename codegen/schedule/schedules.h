// Which schedules a program can have, what tiles they give, and which is likely to be fastest.
#pragma once

#include <optional>
#include <vector>

#include "codegen/schedule/needs.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

inline AxisSchedule axis_schedule(std::int64_t vector, std::int64_t lanes, std::int64_t warps,
                                  std::int64_t repeats) {
  const auto narrow = [](std::int64_t value) { return static_cast<std::uint8_t>(value); };
  return {narrow(vector), narrow(lanes), narrow(warps), narrow(repeats)};
}

struct Tiling {
  tile::Layout walk;
  std::optional<tile::Layout> cross;  ///< The walk for what is transposed.
  tile::Extents tile;
  tile::Extents align;
  std::int64_t strip = 0;  ///< If the tile is swept, the length of a strip along `sweep`.
  int sweep = tile::column_axis;
};

/// Nothing if `schedule` is not legal. In a tile that the text gives, the blocks' odd factors go to
/// registers, and the schedule spreads the rest.
std::optional<Tiling> tiling_of(const Needs& needs, const Schedule& schedule);

/// Spreads `extents`, which are powers of two: `elements` to each thread, of which up to `vector`
/// are adjacent along the axis `along`, then lanes, and then warps. Leaves the threads open.
Schedule deal(const Needs& needs, tile::Extents extents, std::int64_t elements, int along,
              std::int64_t vector);

/// What the cost model aims for.
struct Aim {
  std::int64_t vector = 16;
  std::int64_t elements = 16;  ///< In one thread.
  std::int64_t threads = 256;
  tile::Extents tile{1, 0};  ///< With one row, 0 columns leave the length open.
  std::int64_t lanes = 32;   ///< The most along a row, where a tile has several.
  /// If not 0, the threads that should share a row which is too long to hold.
  std::int64_t sweeping_team = 0;
};

/// For a given tile that nobody has measured. Throws SpecError if no team can hold its blocks.
Aim generic_aim(const Needs& needs);

/// The schedules worth trying, the one with the least estimated cost first.
std::vector<Schedule> ranked_schedules(const Needs& needs, const Aim& aim);

}  // namespace tilecast::codegen
