#include "codegen/passes/distribute/position.h"

#include "codegen/spec/rounding.h"

namespace tilecast::tile {
namespace {

/// The tiles across a band, or 0 if no band of 64 to 256 columns divides the width.
std::int64_t tiles_of_a_band(DomainAttr domain) {
  const std::int64_t columns = domain.getTile().columns;
  const std::int64_t across = codegen::ceil_div(domain.getWidth(), columns);
  for (std::int64_t tiles = 256 / columns; tiles * columns >= 64; --tiles) {
    if (tiles < across && across % tiles == 0) return tiles;
  }
  return 0;
}

}  // namespace

Position locate_tile(ThreadBuilder& b, DomainAttr domain, ScheduleAttr schedule,
                     const Matrix& matrix, bool in_bands) {
  const Extents tile = domain.getTile();
  const std::int64_t team = schedule.getWalk().getValue().team();
  const std::int64_t teams = schedule.getThreads() / team;
  const Value tiles_per_row = b.ceil_div(matrix.shape[column_axis], tile.columns);

  Position position;
  position.matrix = matrix;
  position.tile = tile;
  position.align = domain.getAlign();
  position.threads = schedule.getThreads();
  position.thread = b.call("thread_index", b.getI32Type());

  Value number = b.mul(matrix.block, teams);
  if (teams > 1) number = b.add(number, b.resize(b.div(position.thread, team), number.getType()));
  Point place{b.div(number, tiles_per_row), b.rem(number, tiles_per_row)};
  if (const std::int64_t band = in_bands ? tiles_of_a_band(domain) : 0) {
    const Value down = b.ceil_div(matrix.shape[row_axis], tile.rows);
    const Value run = b.div(number, band);
    const Value column = b.add(b.mul(b.div(run, down), band), b.rem(number, band));
    place = {b.select(b.less(column, tiles_per_row), b.rem(run, down), down),
             b.min(column, b.sub(tiles_per_row, 1))};
  }
  position.origin = {b.mul(place[row_axis], tile.rows), b.mul(place[column_axis], tile.columns)};
  position.end = matrix.shape;
  position.whole_columns = domain.getWidth() != 0 && domain.getWidth() % tile.columns == 0;
  return position;
}

Position locate_strip(ThreadBuilder& b, const Position& position, int axis, Value offset,
                      std::int64_t length) {
  const Value start = position.origin[axis];
  Position strip = position;
  strip.tile[axis] = length;
  strip.origin[axis] = b.add(start, offset);
  strip.end[axis] = b.min(b.add(start, position.tile[axis]), position.end[axis]);
  strip.whole_columns = position.whole_columns && position.tile.columns % strip.tile.columns == 0;
  return strip;
}

Value weigh_digits(ThreadBuilder& b, Value thread, const Digits& digits,
                   llvm::function_ref<std::int64_t(std::size_t)> weight) {
  Value sum = b.word(0);
  std::int64_t below = 1;
  for (std::size_t i = 0; i < digits.size();) {
    // Digits whose weights continue each other are one field of the thread's number.
    const std::int64_t unit = weight(i);
    std::int64_t radix = digits[i++].radix;
    while (i < digits.size() && weight(i) == unit * radix) radix *= digits[i++].radix;
    if (unit != 0) sum = b.add(sum, b.mul(b.rem(b.div(thread, below), radix), unit));
    below *= radix;
  }
  return sum;
}

Share::Share(ThreadBuilder& b, const Position& position, Value tile)
    : layout(layout_of(tile)),
      registers(layout.registers()),
      shape(shape_of(tile)),
      b_(b),
      position_(position) {
  const Digits digits = layout.thread_digits();
  for (const int axis : {row_axis, column_axis}) {
    const Value offset = weigh_digits(b, position.thread, digits, [&](std::size_t i) {
      return digits[i].axis == axis ? digits[i].stride : 0;
    });
    first[axis] = b.resize(offset, position.origin[axis].getType());
  }
}

Value Share::inside(Extents offset, std::array<bool, 2> axes) {
  for (const int axis : {row_axis, column_axis}) {
    const bool certain =
        axis == column_axis && position_.whole_columns && layout.cover().columns == shape.columns;
    if (certain) axes[axis] = false;
    const bool elementwise = shape[axis] == position_.tile[axis];
    const std::int64_t run = elementwise ? std::min(position_.align[axis], layout.run(axis)) : 1;
    offset[axis] = axes[axis] ? offset[axis] / run * run : 0;
  }
  Value& result = known_inside_[{offset, axes}];
  if (!result) {
    result = b_.truth();
    for (const int axis : {row_axis, column_axis}) {
      if (axes[axis]) result = b_.both(result, inside_along(axis, offset[axis]));
    }
  }
  return result;
}

Value Share::inside_along(int axis, std::int64_t offset) {
  Value result = b_.truth();
  std::int64_t last_first = 0;
  for (const Digit& digit : layout.thread_digits()) {
    if (digit.axis == axis) last_first += digit.stride * (digit.radix - 1);
  }
  if (last_first + offset >= shape[axis])
    result = b_.less(b_.add(first[axis], offset), shape[axis]);
  if (axis == column_axis && position_.whole_columns) return result;

  const std::int64_t block = position_.tile[axis] / shape[axis];
  const Value start = b_.add(position_.origin[axis], b_.mul(first[axis], block));
  return b_.both(result, b_.less(b_.add(start, offset * block), position_.end[axis]));
}

Value Share::place(Extents offset, int axis) {
  return b_.add(b_.add(position_.origin[axis], first[axis]), offset[axis]);
}

std::vector<llvm::SmallVector<std::size_t>> Share::runs(int axis, std::int64_t length) const {
  std::vector<llvm::SmallVector<std::size_t>> all;
  for (Extents offset : registers) {
    if (offset[axis] % length != 0) continue;
    llvm::SmallVector<std::size_t>& run = all.emplace_back();
    for (std::int64_t i = 0; i < length; ++i, ++offset[axis]) {
      run.push_back(llvm::find(registers, offset) - registers.begin());
    }
  }
  return all;
}

Value Share::is_first_holder() {
  const Digits digits = layout.thread_digits();
  std::vector<std::int64_t> weights;
  for (std::int64_t below = 1; const Digit& digit : digits) {
    weights.push_back(digit.stride == 0 ? below : 0);
    if (digit.stride == 0) below *= digit.radix;
  }
  return b_.equal(weigh_digits(b_, position_.thread, digits, [&](auto i) { return weights[i]; }),
                  0);
}

}  // namespace tilecast::tile
