#include "codegen/passes/distribute/memory.h"

#include <mlir/IR/Matchers.h>
#include <algorithm>
#include <map>

namespace tilecast::tile {
namespace {

/// The byte offset of an entry.
Value offset_of(ThreadBuilder& b, const BoundView& view, Point entry) {
  if (view.type.getWrap() != 0) {
    entry[1] = b.rem(b.add(entry[1], view.type.getShift()), view.type.getWrap());
  }
  if (view.type.getTransposed()) std::swap(entry[0], entry[1]);
  const Value row = entry[0];
  const Value column = entry[1];
  const auto at = [&](Value line, Value byte) {
    return b.add(b.mul(b.wide(line), view.pitch), byte);
  };
  // Tiles of `rows` x 4 bytes follow each other; `slot` orders the rows in one.
  const auto tiled = [&](std::int64_t rows, Value slot) {
    const Value within = b.add(b.mul(slot, 4), b.rem(column, 4));
    return at(b.mul(b.div(row, rows), rows),
              b.wide(b.add(b.mul(b.div(column, 4), rows * 4), within)));
  };
  switch (view.type.getPacking()) {
    case Packing::none:
      return at(row, b.bytes(column, view.type.getElement()));
    case Packing::words:
      return at(b.div(column, 4), b.wide(b.add(b.mul(row, 4), b.rem(column, 4))));
    case Packing::swizzled_128x4:
      return tiled(128, b.add(b.mul(b.rem(row, 32), 4), b.div(b.rem(row, 128), 32)));
    case Packing::swizzled_8x4:
      return tiled(8, b.rem(row, 8));
  }
  llvm_unreachable("unknown packing");
}

/// Adjacent entries of a view that one thread holds.
struct Access {
  Value offset;
  Value inside;
  llvm::SmallVector<std::size_t> registers;
};

llvm::SmallVector<Access> plan_accesses(ThreadBuilder& b, const Position& position,
                                        const BoundView& view, Share& share,
                                        const GatheredRows* gathered = nullptr) {
  const Extents per = view.type.getPer();
  const mlir::Type index = position.index_type();
  const bool unpacked = view.type.getPacking() == Packing::none;
  const bool linear = unpacked && view.type.getWrap() == 0;
  const int along = contiguous_axis(view.type);
  const std::int64_t length =
      unpacked && per[along] == 1
          ? std::min({view.type.getAlign(), position.align[along], share.layout.run(along)})
          : 1;

  Point first;
  for (const int axis : {row_axis, column_axis}) {
    first[axis] = per[axis] == 0
                      ? b.integer(0, index)
                      : b.add(b.div(position.origin[axis], per[axis]), share.first[axis]);
  }
  Value first_offset = offset_of(b, view, first);
  if (view.skipped) first_offset = b.sub(first_offset, view.skipped);

  llvm::SmallVector<Access> accesses;
  for (const llvm::SmallVector<std::size_t>& run : share.runs(along, length)) {
    const Extents step = share.registers[run.front()];
    Access& access = accesses.emplace_back();
    access.registers = run;
    access.inside = share.inside(step, {per.rows != 0, per.columns != 0});
    if (gathered != nullptr) {
      const Value row = gathered->rows[run.front()];
      access.inside = b.both(access.inside, b.less(row, gathered->count));
      access.offset = offset_of(b, view, {b.resize(row, index), b.add(first[1], step.columns)});
      continue;
    }
    // Kept apart from the thread's offset, a register's becomes an immediate of the instruction.
    access.offset =
        linear ? b.add(first_offset,
                       offset_of(b, view,
                                 {b.integer(step.rows, index), b.integer(step.columns, index)}))
               : offset_of(b, view, {b.add(first[0], step.rows), b.add(first[1], step.columns)});
    // Before the slice, the offset wraps round.
    if (view.length) access.inside = b.both(access.inside, b.less(access.offset, view.length));
  }
  return accesses;
}

Registers read_entries(ThreadBuilder& b, const BoundView& view, const Access& access) {
  const std::int64_t count = std::ssize(access.registers);
  const mlir::Type element = view.type.getElement();
  if (!element.isInteger(64))
    return b.read(view.address, access.offset, access.inside, element, count);
  const Registers halves =
      b.read(view.address, access.offset, access.inside, b.getI32Type(), 2 * count);
  return llvm::map_to_vector(llvm::seq(count), [&](std::int64_t i) {
    return b.call("saturate_to_word", b.getI32Type(), {halves[2 * i], halves[2 * i + 1]});
  });
}

}  // namespace

Point entries_of(ThreadBuilder& b, ViewType view, Point matrix, bool padded) {
  for (const int axis : {row_axis, column_axis}) {
    const std::int64_t per = view.getPer()[axis];
    matrix[axis] = per == 0 ? b.integer(1, matrix[axis].getType()) : b.ceil_div(matrix[axis], per);
    if (padded) matrix[axis] = b.round_up(matrix[axis], view.getPad()[axis]);
  }
  return matrix;
}

Registers load_share(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                     const GatheredRows* gathered) {
  Share share(b, position, tile);
  Registers elements(share.registers.size());
  llvm::SmallVector<Access> accesses = plan_accesses(b, position, view, share, gathered);
  const std::int64_t wrap = view.type.getWrap();
  const auto step_of = [&](const Access& access) {
    return share.registers[access.registers.front()];
  };
  if (wrap != 0)
    std::ranges::stable_sort(accesses, {},
                             [&](const Access& access) { return step_of(access).columns / wrap; });
  std::map<Extents, Registers> runs;
  for (const Access& access : accesses) {
    // Runs that wrap round to the same entries are read once, by the leftmost, which is inside if
    // any is.
    Extents step = step_of(access);
    if (wrap != 0) step.columns %= wrap;
    Registers& run = runs[step];
    if (run.empty()) run = read_entries(b, view, access);
    for (const auto [number, element] : llvm::zip(access.registers, run))
      elements[number] = element;
  }
  // A shifted view may be updated in place, by other threads than those that read each entry.
  if (view.type.getShift() != 0) b.run("barrier", {});
  return elements;
}

void prefetch_share(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile) {
  Share share(b, position, tile);
  for (const Access& access : plan_accesses(b, position, view, share)) {
    b.run("prefetch", {}, {b.add(view.address, access.offset), access.inside});
  }
}

void store_share(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                 const Registers& elements, const GatheredRows* scattered) {
  Share share(b, position, tile);
  Value writes = share.is_first_holder();
  for (const int axis : {row_axis, column_axis}) {
    const std::int64_t per = view.type.getPer()[axis];
    const Value origin = position.origin[axis];
    if (per == 0) writes = b.both(writes, b.equal(origin, 0));
    if (per > position.tile[axis]) writes = b.both(writes, b.equal(b.rem(origin, per), 0));
  }
  for (const Access& access : plan_accesses(b, position, view, share, scattered)) {
    Registers run;
    for (const std::size_t i : access.registers) {
      run.push_back(elements[i]);
      if (!view.type.getElement().isInteger(64)) continue;
      run.push_back(b.call("shift_right_signed", b.getI32Type(), {elements[i], b.word(31)}));
    }
    b.write(view.address, access.offset, b.both(writes, access.inside), run);
  }
}

Registers pick_share(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                     const Registers& columns) {
  Share share(b, position, tile);
  Registers elements;
  for (const auto [step, number] : llvm::zip(share.registers, columns)) {
    const Value column = b.resize(number, position.index_type());
    const Value inside = b.both(share.inside(step, {true, false}),
                                b.less(column, position.matrix.shape[column_axis]));
    const Value offset = offset_of(b, view, {share.place(step, row_axis), column});
    elements.append(b.read(view.address, offset, inside, view.type.getElement(), 1));
  }
  return elements;
}

void zero_padding(ThreadBuilder& b, const Position& position, const BoundView& view) {
  const Extents pad = view.type.getPad();
  const mlir::Type index = position.index_type();
  const Matrix& matrix = position.matrix;
  const Point real = entries_of(b, view.type, matrix.shape, false);
  const Point padded = entries_of(b, view.type, matrix.shape, true);
  const Value thread =
      b.add(b.mul(matrix.block, position.threads), b.resize(position.thread, index));
  const Value threads = b.mul(matrix.blocks, position.threads);
  const std::int64_t bytes = stored_bits(view.type.getElement()) / 8;

  const auto zero_rectangle = [&](Point begin, Point end) {
    const Value width = b.sub(end[1], begin[1]);
    const Value entries = b.mul(b.sub(end[0], begin[0]), width);
    if (mlir::matchPattern(entries, mlir::m_Zero())) return;
    b.loop(thread, entries, threads, {}, [&](Value i, mlir::ValueRange) {
      const Point entry{b.add(begin[0], b.div(i, width)), b.add(begin[1], b.rem(i, width))};
      WriteOp::create(b, view.address, offset_of(b, view, entry), b.truth(), bytes, b.word(0));
      return Registers();
    });
  };
  const Value zero = b.integer(0, index);
  if (pad.rows > 1) zero_rectangle({real[0], zero}, padded);
  if (pad.columns > 1) zero_rectangle({zero, real[1]}, {real[0], padded[1]});
}

}  // namespace tilecast::tile
