// Where a thread's tile, and its share of each value, lie in the domain.
#pragma once

#include <array>
#include <map>

#include "codegen/passes/distribute/thread_builder.h"

namespace tilecast::tile {

/// A row and a column that are known only at run time.
using Point = std::array<Value, 2>;

/// The matrix that the running block works on.
struct Matrix {
  Point shape;
  Value block;  ///< Among those that share the matrix.
  Value blocks;
  Value member;  ///< An i32.
};

struct Position {
  Matrix matrix;
  Extents tile;
  Extents align;
  std::int64_t threads = 0;  ///< In a block.
  Value thread;              ///< In the block.
  /// The tile's first element. The last block's spare teams start past the last row.
  Point origin;
  Point end;                   ///< Elements from here on are outside.
  bool whole_columns = false;  ///< No tile crosses `end` in columns.

  [[nodiscard]] mlir::Type index_type() const { return matrix.block.getType(); }
};

/// Finds the running thread's tile.
Position locate_tile(ThreadBuilder& b, DomainAttr domain, ScheduleAttr schedule,
                     const Matrix& matrix, bool in_bands);

/// The strip of `length` along `axis` that starts `offset` into the tile at `position`.
Position locate_strip(ThreadBuilder& b, const Position& position, int axis, Value offset,
                      std::int64_t length);

/// The sum, over the digits of the thread's number in its team, of each one's value times `weight`.
Value weigh_digits(ThreadBuilder& b, Value thread, const Digits& digits,
                   llvm::function_ref<std::int64_t(std::size_t)> weight);

/// One thread's share of a value.
class Share {
 public:
  Share(ThreadBuilder& b, const Position& position, Value tile);

  /// Whether the element at `offset` from the thread's first is inside the tile and the domain,
  /// along `axes`. Elements that are inside or outside together get the same value.
  Value inside(Extents offset, std::array<bool, 2> axes = {true, true});

  /// Whether this is the first of the threads that hold the same elements.
  Value is_first_holder();

  /// The row or column, in the domain, of an element of a value that has the tile's shape.
  Value place(Extents offset, int axis);

  /// The registers of each run of `length` elements along `axis`.
  [[nodiscard]] std::vector<llvm::SmallVector<std::size_t>> runs(int axis,
                                                                 std::int64_t length) const;

  const Layout layout;
  const std::vector<Extents> registers;
  const Extents shape;
  Point first;  ///< The thread's first element, within the value.

 private:
  Value inside_along(int axis, std::int64_t offset);

  ThreadBuilder& b_;
  const Position& position_;
  std::map<std::pair<Extents, std::array<bool, 2>>, Value> known_inside_;
};

}  // namespace tilecast::tile
