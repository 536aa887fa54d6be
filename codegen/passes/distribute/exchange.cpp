#include "codegen/passes/distribute/exchange.h"

#include <mlir/Dialect/Math/IR/Math.h>

namespace tilecast::tile {
namespace {

namespace arith = mlir::arith;

Value fma(ThreadBuilder& b, Value x, Value y, Value z) {
  return mlir::math::FmaOp::create(b, x, y, z);
}

/// `magnitude`, negated if bit `number` of `bits` is set.
Value signed_by(ThreadBuilder& b, float magnitude, Value bits, Value number) {
  const Value bit = b.rem(b.createOrFold<arith::ShRUIOp>(bits, number), 2);
  return b.select(b.equal(bit, 0), b.real(magnitude), b.real(-magnitude));
}

}  // namespace

int staging_axis(Value input) {
  const Digits registers = layout_of(input).reg;
  return registers.empty() ? column_axis : registers.front().axis;
}

Registers relayout(ThreadBuilder& b, const Position& position, Value input,
                   const Registers& elements, Value result) {
  constexpr std::int64_t access_bytes = 16;
  Share from(b, position, input);
  Share to(b, position, result);
  const mlir::Type element = elements.front().getType();
  const std::int64_t bits = stored_bits(element);
  const int along = staging_axis(input);
  const int across = 1 - along;
  const Extents cover = from.layout.cover();
  const std::int64_t pitch =
      llvm::divideCeilSigned(cover[along] * bits, access_bytes * 8) * access_bytes;
  // Neighbouring readers are `band` lines apart; a gap after each band puts them in other banks.
  const std::int64_t band = to.layout.run(across);
  const auto bytes_to = [&](Extents place) {
    return place[across] * pitch + place[across] / band * access_bytes + place[along] * bits / 8;
  };
  Extents past_end;
  past_end[across] = cover[across];
  const std::int64_t team_bytes = bytes_to(past_end);
  const std::int64_t teams = position.threads / from.layout.team();
  const Value buffer = SharedOp::create(b, b.getI32Type(), teams * team_bytes);
  const auto start_of = [&](const Share& share) {
    const Value line = b.resize(share.first[across], b.getI32Type());
    Value start = b.add(b.mul(line, pitch), b.mul(b.div(line, band), access_bytes));
    start = b.add(start, b.resize(b.bytes(share.first[along], element), b.getI32Type()));
    if (teams == 1) return start;
    return b.add(start, b.mul(b.div(position.thread, from.layout.team()), team_bytes));
  };

  const Value writes = from.is_first_holder();
  const Value write_start = start_of(from);
  for (const auto& run : from.runs(along, from.layout.run(along))) {
    b.write(buffer, b.add(write_start, bytes_to(from.registers[run.front()])), writes,
            llvm::map_to_vector(run, [&](std::size_t i) { return elements[i]; }));
  }
  const Value read_start = start_of(to);
  Registers moved(to.registers.size());
  for (const auto& run : to.runs(along, to.layout.run(along))) {
    const Registers values = b.read(buffer, b.add(read_start, bytes_to(to.registers[run.front()])),
                                    b.truth(), element, std::ssize(run));
    for (const auto [number, value] : llvm::zip(run, values)) moved[number] = value;
  }
  return moved;
}

Registers swap_columns(ThreadBuilder& b, const Position& position, Value tile,
                       const Registers& elements, std::int64_t distance) {
  const Layout layout = layout_of(tile);
  const Digits digits = layout.thread_digits();
  const auto digit = llvm::find(digits, Digit{column_axis, distance, 2});
  if (digit == digits.end()) {
    const std::vector<Extents> offsets = layout.registers();
    return llvm::map_to_vector(offsets, [&](Extents offset) {
      offset.columns ^= distance;
      return elements[llvm::find(offsets, offset) - offsets.begin()];
    });
  }
  const mlir::Type element = elements.front().getType();
  const std::int64_t weight = count(Digits(digits.begin(), digit));
  if (weight < warp_size) {
    return llvm::map_to_vector(elements, [&](Value x) {
      const Value real = b.bitcast(x, b.getF32Type());
      return b.bitcast(b.run("shuffle_xor", b.getF32Type(), {real, b.word(weight)}), element);
    });
  }
  const Value thread = position.thread;
  const Value is_low = b.equal(b.rem(b.div(thread, weight), 2), 0);
  const Value partner = b.select(is_low, b.add(thread, weight), b.sub(thread, weight));
  const std::int64_t pitch = position.threads * 4;
  const Value buffer = SharedOp::create(b, b.getI32Type(), std::ssize(elements) * pitch);
  for (std::int64_t i = 0; i < std::ssize(elements); ++i) {
    b.write(buffer, b.add(b.mul(thread, 4), i * pitch), b.truth(), elements[i]);
  }
  return llvm::map_to_vector(llvm::seq(std::ssize(elements)), [&](std::int64_t i) {
    return b.read(buffer, b.add(b.mul(partner, 4), i * pitch), b.truth(), element, 1).front();
  });
}

Registers look_up(ThreadBuilder& b, const Position& position, const Registers& indices,
                  llvm::ArrayRef<float> table) {
  const Value lane = b.rem(position.thread, warp_size);
  Value own = b.real(table.front());
  for (std::int64_t i = 1; i < std::ssize(table); ++i) {
    own = b.select(b.equal(lane, i), b.real(table[i]), own);
  }
  own = b.bitcast(own, b.getI32Type());
  return llvm::map_to_vector(indices, [&](Value index) {
    const Value holder = b.min(index, std::ssize(table) - 1);
    return b.bitcast(b.run("from_lane", b.getI32Type(), {own, holder}), b.getF32Type());
  });
}

Registers hadamard(ThreadBuilder& b, const Position& position, Value tile, Registers elements,
                   Value signs) {
  const Share share(b, position, tile);
  const Layout& layout = share.layout;
  const Value first_row =
      layout.run(row_axis) >= hadamard_size
          ? b.word(0)
          : b.resize(b.rem(share.first[row_axis], hadamard_size), b.getI32Type());
  std::array<Value, hadamard_size> weights;
  const auto weight = [&](std::size_t number) {
    const std::int64_t row = share.registers[number].rows % hadamard_size;
    if (!weights.at(row)) weights.at(row) = signed_by(b, 0.25F, signs, b.add(first_row, row));
    return weights.at(row);
  };
  for (const auto [number, element] : llvm::enumerate(elements)) {
    element = arith::MulFOp::create(b, element, weight(number));
    // Every result has row 0 as its first term, so with that one not -0, none is.
    if (share.registers[number].rows % hadamard_size == 0) {
      element = arith::AddFOp::create(b, element, b.real(0));
    }
  }

  for (std::int64_t stride = hadamard_size / 2; stride >= 1; stride /= 2) {
    const auto lane = llvm::find(layout.lane, Digit{row_axis, stride, 2});
    if (lane != layout.lane.end()) {
      const std::int64_t bit = lane - layout.lane.begin();
      const Value sign = signed_by(b, 1, position.thread, b.word(bit));
      for (Value& element : elements) {
        const Value other = b.run("shuffle_xor", b.getF32Type(), {element, b.word(1 << bit)});
        element = fma(b, element, sign, other);
      }
      continue;
    }
    for (const auto [low, offset] : llvm::enumerate(share.registers)) {
      if ((offset.rows & stride) != 0) continue;
      const auto high = llvm::find(share.registers, Extents{offset.rows + stride, offset.columns}) -
                        share.registers.begin();
      const Value sum = arith::AddFOp::create(b, elements[low], elements[high]);
      elements[high] = arith::SubFOp::create(b, elements[low], elements[high]);
      elements[low] = sum;
    }
  }
  return elements;
}

}  // namespace tilecast::tile
