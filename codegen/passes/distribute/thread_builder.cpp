#include "codegen/passes/distribute/thread_builder.h"

#include <mlir/Dialect/EmitC/IR/EmitC.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

namespace tilecast::tile {
namespace {

constexpr std::int64_t word_bits = 32;
constexpr std::int64_t access_bits = 128;

}  // namespace

Value ThreadBuilder::resize(Value value, mlir::Type type) {
  if (value.getType() == type) return value;
  if (stored_bits(value.getType()) < stored_bits(type)) {
    return createOrFold<mlir::arith::ExtUIOp>(type, value);
  }
  return createOrFold<mlir::arith::TruncIOp>(type, value);
}

Value ThreadBuilder::bytes(Value count, mlir::Type element) {
  const std::int64_t bits = stored_bits(element);
  return bits < 8 ? wide(div(count, 8 / bits)) : mul(wide(count), bits / 8);
}

mlir::Type ThreadBuilder::c_type(const std::string& spelling) {
  return getType<mlir::emitc::OpaqueType>(spelling);
}

Value ThreadBuilder::read_i64(Value base, Value offset, Value inside) {
  const Registers halves = read(base, offset, inside, getI32Type(), 2);
  return add(wide(halves[0]), mul(wide(halves[1]), std::int64_t{1} << word_bits));
}

void ThreadBuilder::when(Value condition, llvm::function_ref<void()> body) {
  mlir::scf::IfOp::create(*this, condition, [&](mlir::OpBuilder& /*this*/, mlir::Location) {
    body();
    mlir::scf::YieldOp::create(*this);
  });
}

Registers ThreadBuilder::pack(llvm::ArrayRef<Value> elements) {
  const std::size_t per_word = word_bits / stored_bits(elements.front().getType());
  Registers words;
  for (std::size_t first = 0; first < elements.size(); first += per_word) {
    words.push_back(
        per_word == 1
            ? bitcast(elements[first], getI32Type())
            : PackOp::create(*this, getI32Type(), elements.drop_front(first).take_front(per_word)));
  }
  return words;
}

Registers ThreadBuilder::unpack(mlir::ValueRange words, mlir::Type element, std::int64_t count) {
  const std::int64_t per_word = word_bits / stored_bits(element);
  Registers elements;
  for (std::int64_t i = 0; i < count; ++i) {
    const Value holder = words[i / per_word];
    elements.push_back(per_word == 1 ? bitcast(holder, element)
                                     : ExtractOp::create(*this, element, holder, i % per_word));
  }
  return elements;
}

Registers ThreadBuilder::read(Value base, Value offset, Value inside, mlir::Type element,
                              std::int64_t count) {
  const std::int64_t total = count * stored_bits(element);
  const std::int64_t bits = std::min(total, access_bits);
  const llvm::SmallVector<mlir::Type> types(llvm::divideCeil(bits, word_bits), getI32Type());
  Registers words;
  for (std::int64_t done = 0; done < total; done += bits) {
    llvm::append_range(
        words,
        ReadOp::create(*this, types, base, add(offset, done / 8), inside, bits / 8).getWords());
  }
  return unpack(words, element, count);
}

void ThreadBuilder::write(Value base, Value offset, Value inside, llvm::ArrayRef<Value> elements) {
  const std::int64_t total = std::ssize(elements) * stored_bits(elements[0].getType());
  const std::int64_t bits = std::min(total, access_bits);
  const Registers words = pack(elements);
  for (std::int64_t done = 0; done < total; done += bits) {
    WriteOp::create(
        *this, base, add(offset, done / 8), inside, bits / 8,
        llvm::ArrayRef(words).slice(done / word_bits, llvm::divideCeil(bits, word_bits)));
  }
}

Registers ThreadBuilder::loop(Value begin, Value end, Value step, mlir::ValueRange carried,
                              llvm::function_ref<Registers(Value, mlir::ValueRange)> body) {
  auto op = mlir::scf::ForOp::create(
      *this, begin, end, step, carried,
      [&](mlir::OpBuilder& /*this*/, mlir::Location, Value index, mlir::ValueRange values) {
        mlir::scf::YieldOp::create(*this, body(index, values));
      },
      /*unsignedCmp=*/true);
  return llvm::to_vector_of<Value>(op.getResults());
}

}  // namespace tilecast::tile
