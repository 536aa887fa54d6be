#include "codegen/passes/distribute/memory.h"

#include <mlir/IR/Matchers.h>

namespace tilecast::tile {
namespace {

/// The byte offset of an entry.
Value offset_of(ThreadBuilder& b, const BoundView& view, Point entry) {
  if (view.type.getTransposed()) std::swap(entry[0], entry[1]);
  const auto [row, column] = entry;
  const auto wide = [&](Value value) { return b.resize(value, b.getI64Type()); };
  const std::int64_t bits = view.type.getElement().getIntOrFloatBitWidth();
  switch (view.type.getPacking()) {
    case Packing::none:
      return b.add(b.mul(wide(row), view.pitch), b.mul(wide(column), bits / 8));
    case Packing::words:
      return b.add(b.mul(wide(b.div(column, 4)), view.pitch),
                   wide(b.add(b.mul(row, 4), b.rem(column, 4))));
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
                                        const BoundView& view, Share& share) {
  const Extents per = view.type.getPer();
  const mlir::Type index = position.block.getType();
  const bool linear = view.type.getPacking() == Packing::none;
  const int along = view.type.getTransposed() ? row_axis : column_axis;
  const std::int64_t run =
      linear && per[along] == 1
          ? std::min({view.type.getAlign(), position.align[along], share.layout.run(along)})
          : 1;

  Point first;
  for (const int axis : {row_axis, column_axis}) {
    first[axis] = per[axis] == 0
                      ? b.integer(0, index)
                      : b.add(b.div(position.origin[axis], per[axis]), share.first[axis]);
  }
  const Value first_offset = offset_of(b, view, first);

  llvm::SmallVector<Access> accesses;
  for (Extents step : share.registers) {
    if (step[along] % run != 0) continue;
    Access& access = accesses.emplace_back();
    access.inside = share.inside(step, {per.rows != 0, per.columns != 0});
    // Kept apart from the thread's offset, a register's becomes an immediate of the instruction.
    access.offset =
        linear ? b.add(first_offset,
                       offset_of(b, view,
                                 {b.integer(step.rows, index), b.integer(step.columns, index)}))
               : offset_of(b, view, {b.add(first[0], step.rows), b.add(first[1], step.columns)});
    for (std::int64_t i = 0; i < run; ++i, ++step[along]) {
      access.registers.push_back(llvm::find(share.registers, step) - share.registers.begin());
    }
  }
  return accesses;
}

}  // namespace

Registers load_share(ThreadBuilder& b, const Position& position, const BoundView& view,
                     Value tile) {
  Share share(b, position, tile);
  Registers elements(share.registers.size());
  for (const Access& access : plan_accesses(b, position, view, share)) {
    const Registers run = b.read(view.address, access.offset, access.inside, view.type.getElement(),
                                 std::ssize(access.registers));
    for (const auto [number, element] : llvm::zip(access.registers, run))
      elements[number] = element;
  }
  return elements;
}

void store_share(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                 const Registers& elements) {
  Share share(b, position, tile);
  Value writes = share.is_first_holder();
  for (const int axis : {row_axis, column_axis}) {
    const std::int64_t per = view.type.getPer()[axis];
    const Value origin = position.origin[axis];
    if (per == 0) writes = b.both(writes, b.equal(origin, 0));
    if (per > position.tile[axis]) writes = b.both(writes, b.equal(b.rem(origin, per), 0));
  }
  for (const Access& access : plan_accesses(b, position, view, share)) {
    b.write(view.address, access.offset, b.both(writes, access.inside),
            llvm::map_to_vector(access.registers, [&](std::size_t i) { return elements[i]; }));
  }
}

void zero_padding(ThreadBuilder& b, const Position& position, const BoundView& view) {
  const Extents per = view.type.getPer();
  const Extents pad = view.type.getPad();
  const mlir::Type index = position.block.getType();
  Point real;
  Point padded;
  for (const int axis : {row_axis, column_axis}) {
    real[axis] =
        per[axis] == 0 ? b.integer(1, index) : b.ceil_div(position.matrix[axis], per[axis]);
    padded[axis] = b.round_up(real[axis], pad[axis]);
  }
  const Value thread =
      b.add(b.mul(position.block, position.threads), b.resize(position.thread, index));
  const Value threads = b.mul(position.blocks, position.threads);
  const std::int64_t bytes = view.type.getElement().getIntOrFloatBitWidth() / 8;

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
