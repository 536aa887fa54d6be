#include "codegen/passes/distribute/epilogue.h"

namespace tilecast::tile {
namespace {

constexpr std::int64_t row_bytes = 128;
constexpr std::int64_t chunk_bits = 0x70;

/// Whether one warp has the tile, and each eight registers are a 16x16 as the tensor cores hold it.
bool holds_fragments(const Layout& layout) {
  const Digits registers{{column_axis, 1}, {row_axis, 8}, {column_axis, 8}};
  const Digits lanes{
      {column_axis, 2}, {column_axis, 4}, {row_axis, 1}, {row_axis, 2}, {row_axis, 4}};
  return layout.warp.empty() && layout.lane == lanes &&
         std::ranges::mismatch(registers, layout.reg).in1 == registers.end();
}

/// The same, where they hold its transpose, and warps lie side by side.
bool holds_transposed_fragments(const Layout& layout) {
  const Digits registers{{row_axis, 1}, {column_axis, 8}, {row_axis, 8}};
  const Digits lanes{
      {row_axis, 2}, {row_axis, 4}, {column_axis, 1}, {column_axis, 2}, {column_axis, 4}};
  return layout.warp == Digits{{column_axis, 16}, {column_axis, 32}} && layout.lane == lanes &&
         std::ranges::mismatch(registers, layout.reg).in1 == registers.end();
}

}  // namespace

Position locate_epilogue(ThreadBuilder& b, Launch& launch, mlir::func::FuncOp kernel,
                         bool counts_columns) {
  const auto parameter = [&](const char* name) {
    return launch.add_parameter(name, b.getI32Type(), 0);
  };
  Position position;
  position.tile = domain_of(kernel).getTile();
  position.align = domain_of(kernel).getAlign();
  position.threads = schedule_of(kernel).getThreads();
  position.thread = parameter("thread");
  position.origin = {parameter("first_row"), parameter("first_column")};
  // Told that a step starts at a multiple of its width, the compiler folds tests and wraps of a
  // column.
  if (counts_columns) {
    const std::int64_t width = position.tile.columns;
    position.origin[column_axis] = b.mul(b.div(position.origin[column_axis], width), width);
  }
  position.end = launch.shape();
  position.matrix = {position.end, b.word(0), b.word(1), b.word(0)};
  position.whole_columns = position.align.columns == position.tile.columns;
  return position;
}

void bind_marked_view(ThreadBuilder& b, Launch& launch, const std::string& name,
                      mlir::DictionaryAttr marks, BoundView& view) {
  if (marks.contains(sums_name)) {
    view.space = Space::registers;
    view.address = launch.add_parameter(name, b.c_type("const float*"), 0);
  } else if (marks.contains(words_name)) {
    view.space = Space::registers;
    view.address = launch.add_parameter(name, b.c_type("uint32_t*"), 0);
  } else if (marks.contains(staged_name)) {
    view.space = Space::staging;
    view.address = launch.add_parameter(name, b.getI32Type(), 0);
  }
}

Registers load_sums(ThreadBuilder& b, const BoundView& view, Value tile) {
  return llvm::map_to_vector(llvm::seq(count(layout_of(tile).reg)), [&](std::int64_t number) {
    return b.call("sum_at", b.getF32Type(), {view.address, b.word(number)});
  });
}

void store_words(ThreadBuilder& b, const BoundView& view, const Registers& elements) {
  for (const auto [number, word] : llvm::enumerate(b.pack(elements))) {
    b.run("set_word", {}, {view.address, b.word(static_cast<std::int64_t>(number)), word});
  }
}

void store_staged(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                  const Registers& elements) {
  const std::int64_t bytes = stored_bits(view.type.getElement()) / 8;
  const Share share(b, position, tile);
  const bool transposed = bytes == 2 && holds_transposed_fragments(share.layout);
  const bool fragments = transposed || (bytes == 2 && holds_fragments(share.layout));
  Point first = share.first;
  // Each lane names one row of one of the four 8x8 parts of a 16x16.
  if (transposed) {
    const Value part = b.div(position.thread, 8);
    first = {b.add(b.rem(position.thread, 8), b.mul(b.rem(b.div(part, 2), 2), 8)),
             b.add(b.mul(b.rem(part, 2), 8), b.mul(b.div(part, 4), 16))};
  } else if (fragments) {
    first = {b.rem(position.thread, 16), b.mul(b.div(position.thread, 16), 8)};
  }
  const Value start =
      b.call("swizzled", b.getI32Type(),
             b.add(b.mul(first[row_axis], row_bytes), b.mul(first[column_axis], bytes)));
  // The swizzle is linear, and a register's offset shares only the chunk's bits with the thread's.
  const auto offset_of = [&](std::size_t number) {
    const Extents step = share.registers[number];
    const std::int64_t box = step.columns * bytes / row_bytes;
    const std::int64_t row = box * position.tile.rows + step.rows;
    const std::int64_t offset = (row * row_bytes + step.columns * bytes % row_bytes) ^ row % 8 * 16;
    return b.add(b.createOrFold<mlir::arith::XOrIOp>(start, b.word(offset & chunk_bits)),
                 offset & ~chunk_bits);
  };
  if (fragments) {
    for (std::size_t number = 0; number < elements.size(); number += 8) {
      Registers inputs{b.add(view.address, offset_of(number))};
      inputs.append(b.pack(llvm::ArrayRef(elements).slice(number, 8)));
      b.run(transposed ? "store_fragments_transposed" : "store_fragments", {}, inputs);
    }
    return;
  }
  for (const auto& run : share.runs(column_axis, share.layout.run(column_axis))) {
    b.write(view.address, offset_of(run.front()), b.truth(),
            llvm::map_to_vector(run, [&](std::size_t i) { return elements[i]; }));
  }
}

}  // namespace tilecast::tile
