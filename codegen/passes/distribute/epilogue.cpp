#include "codegen/passes/distribute/epilogue.h"

namespace tilecast::tile {

Position locate_epilogue(ThreadBuilder& b, Launch& launch, mlir::func::FuncOp kernel) {
  const auto parameter = [&](const char* name) {
    return launch.add_parameter(name, b.getI32Type(), 0);
  };
  Position position;
  position.tile = domain_of(kernel).getTile();
  position.align = domain_of(kernel).getAlign();
  position.threads = schedule_of(kernel).getThreads();
  position.thread = parameter("thread");
  position.origin = {parameter("first_row"), parameter("first_column")};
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
  } else if (marks.contains(staged_name)) {
    view.space = Space::staging;
    view.address = launch.add_parameter(name, b.getI32Type(), 0);
  } else if (marks.contains(routed_name)) {
    view.route = launch.add_parameter("route_map", b.getI64Type(), 0);
    view.route_end = launch.add_parameter("source_rows", b.getI32Type(), 0);
  }
}

Registers load_sums(ThreadBuilder& b, const BoundView& view, Value tile) {
  return llvm::map_to_vector(llvm::seq(count(layout_of(tile).reg)), [&](std::int64_t number) {
    return b.call("sum_at", b.getF32Type(), {view.address, b.word(number)});
  });
}

void store_staged(ThreadBuilder& b, const Position& position, const BoundView& view, Value tile,
                  const Registers& elements) {
  constexpr std::int64_t row_bytes = 128;
  constexpr std::int64_t chunk_bits = 0x70;
  const std::int64_t bytes = view.type.getElement().getIntOrFloatBitWidth() / 8;
  const Share share(b, position, tile);
  const Value first = b.call(
      "swizzled", b.getI32Type(),
      b.add(b.mul(share.first[row_axis], row_bytes), b.mul(share.first[column_axis], bytes)));
  for (const auto& run : share.runs(column_axis, share.layout.run(column_axis))) {
    // The swizzle is linear, and a register's offset shares only the chunk's bits with the
    // thread's.
    const Extents step = share.registers[run.front()];
    const std::int64_t offset = (step.rows * row_bytes + step.columns * bytes) ^ step.rows % 8 * 16;
    const Value chunk = b.createOrFold<mlir::arith::XOrIOp>(first, b.word(offset & chunk_bits));
    b.write(view.address, b.add(chunk, offset & ~chunk_bits), b.truth(),
            llvm::map_to_vector(run, [&](std::size_t i) { return elements[i]; }));
  }
}

}  // namespace tilecast::tile
