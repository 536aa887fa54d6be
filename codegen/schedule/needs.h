// What a tile program asks of its tiles. The scheduler knows nothing else of it.
#pragma once

#include <array>
#include <cstdint>
#include <set>

#include "codegen/dialect/layout.h"

namespace tilecast::codegen {

struct Needs {
  /// If the program's text gives it. Otherwise zeros, and it follows from the schedule.
  tile::Extents tile;
  /// Along each axis, the lengths of the blocks that values stand for: over 1, and under the tile.
  std::array<std::set<std::int64_t>, 2> blocks;
  /// The least part of the matrix that must be in one tile; 0 stands for a whole axis.
  tile::Extents reduced{1, 1};
  /// The rows that are combined down a column, less odd factors, if a warp can hold them: a wish.
  std::int64_t warp_rows = 1;
  std::int64_t swapped = 1;  ///< Columns change places within runs of this many.
  bool hadamard = false;     ///< Which must have its rows in one warp.
  bool pairs = false;        ///< Has elements that share their bytes.
  bool transposes = false;   ///< Reads or writes a whole matrix transposed.

  // Of the matrix.
  std::int64_t width =
      0;  ///< 0 if it is read on the device, or in a signature, left to the launch.
  tile::Extents align{1, 1};
  bool wide = false;

  [[nodiscard]] bool has_tile() const { return tile.rows != 0; }
  [[nodiscard]] bool stays_in_rows() const { return reduced.rows == 1 && !transposes; }
  [[nodiscard]] std::int64_t longest_block(int axis) const {
    return blocks[axis].empty() ? 1 : *blocks[axis].rbegin();
  }
};

}  // namespace tilecast::codegen
