// Builds one thread's scalar operations, folding what is known.
#pragma once

#include "codegen/dialect/tile.h"

namespace tilecast::tile {

using mlir::Value;

/// One thread's share of a tile, in the order of its layout's registers.
using Registers = llvm::SmallVector<Value>;

/// Integers are unsigned.
class ThreadBuilder : public mlir::ImplicitLocOpBuilder {
 public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  /// Names the step of the program that the next operations come from.
  void begin_step(const llvm::Twine& name) { setLoc(mlir::NameLoc::get(getStringAttr(name))); }

  Value integer(std::int64_t value, mlir::Type type) {
    return mlir::arith::ConstantOp::create(*this, getIntegerAttr(type, value));
  }
  Value word(std::int64_t value) { return integer(value, getI32Type()); }
  Value real(float value) { return mlir::arith::ConstantOp::create(*this, getF32FloatAttr(value)); }
  Value truth() { return mlir::arith::ConstantOp::create(*this, getBoolAttr(true)); }

  Value add(Value a, auto b) { return createOrFold<mlir::arith::AddIOp>(a, like(a, b)); }
  Value sub(Value a, auto b) { return createOrFold<mlir::arith::SubIOp>(a, like(a, b)); }
  Value mul(Value a, auto b) { return createOrFold<mlir::arith::MulIOp>(a, like(a, b)); }
  Value div(Value a, auto b) { return createOrFold<mlir::arith::DivUIOp>(a, like(a, b)); }
  Value rem(Value a, auto b) { return createOrFold<mlir::arith::RemUIOp>(a, like(a, b)); }
  Value min(Value a, auto b) { return createOrFold<mlir::arith::MinUIOp>(a, like(a, b)); }
  Value max(Value a, auto b) { return createOrFold<mlir::arith::MaxUIOp>(a, like(a, b)); }
  Value ceil_div(Value a, std::int64_t b) { return div(add(a, b - 1), b); }
  Value round_up(Value a, std::int64_t b) { return mul(ceil_div(a, b), b); }
  Value less(Value a, auto b) {
    return createOrFold<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::ult, a, like(a, b));
  }
  Value at_most(Value a, auto b) {
    return createOrFold<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::ule, a, like(a, b));
  }
  Value equal(Value a, auto b) {
    return createOrFold<mlir::arith::CmpIOp>(mlir::arith::CmpIPredicate::eq, a, like(a, b));
  }
  Value both(Value a, Value b) { return createOrFold<mlir::arith::AndIOp>(a, b); }
  Value select(Value condition, Value a, Value b) {
    return createOrFold<mlir::arith::SelectOp>(condition, a, b);
  }
  /// Zero-extends or truncates.
  Value resize(Value value, mlir::Type type);
  Value wide(Value value) { return resize(value, getI64Type()); }
  /// The bytes that a count of `element`s takes, in 64 bits.
  Value bytes(Value count, mlir::Type element);
  Value bitcast(Value value, mlir::Type type) {
    return value.getType() == type ? value : createOrFold<mlir::arith::BitcastOp>(type, value);
  }

  /// A type that only primitives look into.
  mlir::Type c_type(const std::string& spelling);

  Value call(llvm::StringRef primitive, mlir::Type result, mlir::ValueRange inputs = {}) {
    return CallOp::create(*this, result, primitive, inputs);
  }
  Value run(llvm::StringRef primitive, mlir::Type result, mlir::ValueRange inputs = {}) {
    return RunOp::create(*this, result, primitive, inputs).getResult();
  }

  /// Reads or writes adjacent elements, in as few accesses as 16 bytes each allow.
  Registers read(Value base, Value offset, Value inside, mlir::Type element, std::int64_t count);
  void write(Value base, Value offset, Value inside, llvm::ArrayRef<Value> elements);

  Value read_i64(Value base, Value offset, Value inside);

  Registers pack(llvm::ArrayRef<Value> elements);
  Registers unpack(mlir::ValueRange words, mlir::Type element, std::int64_t count);

  /// A loop from `begin` to `end`, whose body maps the index and the carried values to new ones.
  Registers loop(Value begin, Value end, Value step, mlir::ValueRange carried,
                 llvm::function_ref<Registers(Value, mlir::ValueRange)> body);

  void when(Value condition, llvm::function_ref<void()> body);

 private:
  static Value like(Value /*model*/, Value value) { return value; }
  Value like(Value model, std::int64_t value) { return integer(value, model.getType()); }
};

}  // namespace tilecast::tile
