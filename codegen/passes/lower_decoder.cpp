#include "codegen/passes/lower_decoder.h"

#include <fmt/format.h>
#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/EmitC/IR/EmitC.h>
#include <mlir/IR/TypeUtilities.h>
#include <mlir/Target/Cpp/CppEmitter.h>

#include <optional>

#include "codegen/codegen.h"
#include "codegen/passes/distribute/thread_builder.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

using mlir::func::FuncOp;

Value decoded_by(FuncOp decoder) { return (*decoder.getOps<StoreOp>().begin()).getValue(); }

std::int64_t code_bits(FuncOp decoder) {
  return stored_bits(llvm::cast<ViewType>(decoder.getArgument(0).getType()).getElement());
}

struct Factors {
  Value of_code;
  Value of_scale;
};

std::optional<Factors> factors_of(FuncOp decoder) {
  const Value codes = decoder.getArgument(0);
  const Value scales = decoder.getArgument(1);
  auto product = decoded_by(decoder).getDefiningOp<mlir::arith::MulFOp>();
  if (!product || code_bits(decoder) != 4) return {};
  llvm::DenseSet<Value> of_code{codes};
  llvm::DenseSet<Value> of_scale{scales};
  for (mlir::Operation& op : decoder.front()) {
    for (const Value operand : op.getOperands()) {
      if (of_code.contains(operand)) of_code.insert_range(op.getResults());
      if (of_scale.contains(operand)) of_scale.insert_range(op.getResults());
    }
  }
  for (const Factors factors :
       {Factors{product.getLhs(), product.getRhs()}, Factors{product.getRhs(), product.getLhs()}}) {
    if (!of_scale.contains(factors.of_code) && !of_code.contains(factors.of_scale)) return factors;
  }
  return {};
}

/// Builds `float name(uint32_t code, uint32_t scale)`. Those, and all narrow values, are the lowest
/// bits of a word.
class ElementFunction {
 public:
  ElementFunction(mlir::ModuleOp module, llvm::StringRef name, Value result)
      : b_(module.getLoc(), module.getBodyRegion()) {
    const mlir::Type word = b_.getI32Type();
    function = FuncOp::create(b_, name, b_.getFunctionType({word, word}, b_.getF32Type()));
    b_.setInsertionPointToStart(function.addEntryBlock());
    mlir::func::ReturnOp::create(b_, element_of(result));
  }

  FuncOp function;

 private:
  Value element_of(Value tile) {
    if (const Value known = elements_.lookup(tile)) return known;
    const mlir::Type type = mlir::getElementTypeOrSelf(tile);
    const Value element =
        llvm::TypeSwitch<mlir::Operation*, Value>(tile.getDefiningOp())
            .Case([&](LoadOp op) {
              const auto view = llvm::cast<mlir::BlockArgument>(op.getView());
              const Value bits = function.getArgument(view.getArgNumber());
              return type.isF32() ? b_.bitcast(bits, type) : bits;
            })
            .Case([&](BroadcastOp op) { return element_of(op.getInput()); })
            .Case([&](ConvertOp op) { return convert(op.getInput(), type); })
            .Case([&](LookupOp op) { return look_up(element_of(op.getIndex()), op.getTable()); })
            .Default([&](mlir::Operation* op) {
              const Registers operands = llvm::map_to_vector(
                  op->getOperands(), [&](Value operand) { return element_of(operand); });
              return b_
                  .OpBuilder::create({b_.getLoc(), op->getName(), operands, type, op->getAttrs()})
                  ->getResult(0);
            });
    return elements_[tile] = element;
  }

  Value convert(Value tile, mlir::Type to) {
    Registers inputs{element_of(tile)};
    if (to.isF32()) {
      return b_.call((narrow_format_name(mlir::getElementTypeOrSelf(tile)) + "_widen").str(), to,
                     {inputs[0], b_.word(0)});
    }
    inputs.resize(32 / stored_bits(to), b_.real(0));
    return b_.call((narrow_format_name(to) + "_narrow").str(), b_.getI32Type(), inputs);
  }

  Value look_up(Value index, llvm::ArrayRef<float> table) {
    Value entry = b_.real(table.back());
    for (std::int64_t i = 0; i + 1 < std::ssize(table); ++i) {
      entry = b_.select(b_.equal(index, i), b_.real(table[i]), entry);
    }
    return entry;
  }

  ThreadBuilder b_;
  llvm::DenseMap<Value, Value> elements_;
};

}  // namespace

bool is_table_times_scale(FuncOp decoder) { return factors_of(decoder).has_value(); }

std::string lower_user_decoder(FuncOp decoder) {
  const mlir::OwningOpRef module(
      mlir::ModuleOp::create(mlir::UnknownLoc::get(decoder.getContext())));
  bool lowered = true;
  const auto define = [&](llvm::StringRef name, Value result) {
    lowered &= succeeded(lower_to_emitc(ElementFunction(*module, name, result).function));
  };
  const std::optional<Factors> factors = factors_of(decoder);
  if (factors) {
    define("code_factor", factors->of_code);
    define("scale_factor", factors->of_scale);
  } else {
    define("decoded_weight", decoded_by(decoder));
  }
  std::string text;
  llvm::raw_string_ostream stream(text);
  if (!lowered || failed(mlir::emitc::translateToCpp(*module, stream))) {
    throw codegen::GenerationError("a main loop cannot compute this decoder");
  }
  if (factors) return text + "typedef TableProgram<code_factor, scale_factor> DecodeProgram;\n";
  return fmt::format("{}typedef ElementProgram<decoded_weight, {}> DecodeProgram;\n", text,
                     code_bits(decoder));
}

}  // namespace tilecast::tile
