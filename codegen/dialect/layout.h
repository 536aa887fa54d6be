// Layouts say which thread holds which element of a tile.
//
// A thread's register, lane and warp numbers are each written in digits, lowest first, and each
// digit steps along one axis. Most digits are bits; an odd one makes widths such as 7 x 1024.
//
//   reg = [c1, c2, c4], lane = [c8, c16, c32, c64, r1], warp = [r2*3]
//
// covers 6 x 128: register 5 of lane 19 in warp 2 holds row 1 + 4, column (1 + 4) + (8 + 16). After
// a reduction over blocks of 1 x 32 the tile is 6 x 4, and threads that differ only in a digit
// written `_` hold the same value:
//
//   reg = [], lane = [_, _, c1, c2, r1], warp = [r2*3]
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace tilecast::tile {

inline constexpr int row_axis = 0;
inline constexpr int column_axis = 1;
inline constexpr int warp_size = 32;
inline constexpr int hadamard_size = 16;

/// The largest power of two that divides `value`.
constexpr std::int64_t lowest_bit(std::int64_t value) { return value & -value; }

/// A shape, or a position in one.
struct Extents {
  std::int64_t rows = 0;
  std::int64_t columns = 0;

  std::int64_t& operator[](int axis) { return axis == row_axis ? rows : columns; }
  std::int64_t operator[](int axis) const { return axis == row_axis ? rows : columns; }
  auto operator<=>(const Extents&) const = default;
};

struct Digit {
  int axis = column_axis;
  std::int64_t stride = 0;  ///< 0 replicates.
  std::int64_t radix = 2;

  bool operator==(const Digit&) const = default;
};

using Digits = std::vector<Digit>;

/// How many values `digits` can count.
std::int64_t count(const Digits& digits);

/// Appends digits that count to `extent` along `axis`, starting at `stride`, and advances `stride`.
void append_digits(Digits& digits, int axis, std::int64_t& stride, std::int64_t extent);

struct Layout {
  Digits reg;
  Digits lane;
  Digits warp;

  /// Threads that share a tile.
  [[nodiscard]] std::int64_t team() const { return count(lane) * count(warp); }
  /// The lane digits, then the warp digits: those of a thread's number in its team.
  [[nodiscard]] Digits thread_digits() const;
  /// The shape that the layout spans, which may exceed the tile's.
  [[nodiscard]] Extents cover() const;
  /// Each register's offset from the thread's first element.
  [[nodiscard]] std::vector<Extents> registers() const;
  /// How many elements, adjacent along `axis`, a thread holds together.
  [[nodiscard]] std::int64_t run(int axis) const;
  /// The layout of a value of `shape` that has one element for each block of `tile`, or nothing
  /// if a digit straddles blocks.
  [[nodiscard]] std::optional<Layout> coarsened(Extents tile, Extents shape) const;
  /// Why this is no layout, or null.
  [[nodiscard]] const char* defect() const;

  bool operator==(const Layout&) const = default;
};

}  // namespace tilecast::tile
