#include "codegen/passes/distribute/random.h"

namespace tilecast::tile {

Registers random_numbers(ThreadBuilder& b, const Position& position, RandomOp op, Value state) {
  constexpr std::int64_t per_block = 8;
  const auto state_word = [&](std::int64_t offset) {
    return state ? b.read_i64(state, b.integer(offset, b.getI64Type()), b.truth())
                 : b.integer(0, b.getI64Type());
  };
  const Value seed = state_word(0);
  const Value offset =
      b.add(state_word(8), b.mul(b.wide(position.matrix.member), std::int64_t{1} << 48));
  const auto narrow = [&](Value value) { return b.resize(value, b.getI32Type()); };

  Share share(b, position, op);
  const int along = static_cast<int>(op.getAxis());
  std::int64_t length = std::min(per_block, share.layout.run(along));
  const Extents whole = domain_of(op->getParentOfType<mlir::func::FuncOp>()).getTile();
  while ((whole[along] | position.tile[along]) % length != 0) length /= 2;
  Registers numbers(share.registers.size());
  for (const auto& run : share.runs(along, length)) {
    const Extents start = share.registers[run.front()];
    const Value place = share.place(start, along);
    Value line = narrow(share.place(start, 1 - along));
    if (along == row_axis) line = b.createOrFold<mlir::arith::OrIOp>(line, b.word(INT32_MIN));
    const Value bits = b.call("philox", b.getIntegerType(128),
                              {seed, offset, narrow(b.div(place, per_block)), line});
    const Value first = length == per_block ? b.word(0) : narrow(b.rem(place, per_block));
    for (const auto [i, number] : llvm::enumerate(run)) {
      numbers[number] =
          b.call("uniform", b.getF32Type(), {bits, b.add(first, static_cast<std::int64_t>(i))});
    }
  }
  return numbers;
}

}  // namespace tilecast::tile
