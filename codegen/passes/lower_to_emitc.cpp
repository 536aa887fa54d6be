// Integers become unsigned, so that they wrap as arith says and need no casts.
#include <fmt/format.h>
#include <llvm/ADT/TypeSwitch.h>
#include <mlir/Dialect/EmitC/IR/EmitC.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/IR/IRMapping.h>

#include <bit>
#include <cmath>

#include "codegen/dialect/tile.h"
#include "codegen/passes/passes.h"

namespace tilecast::tile {
namespace {

namespace arith = mlir::arith;
namespace emitc = mlir::emitc;
using mlir::Operation;
using mlir::Type;
using mlir::Value;
using Values = llvm::SmallVector<Value>;

Type c_type(Type type) {
  if (type.isInteger(128)) return emitc::OpaqueType::get(type.getContext(), "Words");
  if (!type.isSignlessInteger() || type.isInteger(1)) return type;
  return mlir::IntegerType::get(type.getContext(), type.getIntOrFloatBitWidth(),
                                mlir::IntegerType::Unsigned);
}

std::string literal_text(mlir::Attribute constant) {
  if (auto flag = llvm::dyn_cast<mlir::BoolAttr>(constant)) {
    return flag.getValue() ? "true" : "false";
  }
  if (auto integer = llvm::dyn_cast<mlir::IntegerAttr>(constant)) {
    const std::uint64_t value = integer.getValue().getZExtValue();
    const char* suffix = integer.getType().isInteger(64) ? "ull" : "u";
    return value < 1U << 20 ? fmt::format("{}{}", value, suffix)
                            : fmt::format("{:#x}{}", value, suffix);
  }
  const float value = llvm::cast<mlir::FloatAttr>(constant).getValue().convertToFloat();
  if (!std::isnormal(value) && value != 0) {
    return fmt::format("from_bits({:#x}u)", std::bit_cast<std::uint32_t>(value));
  }
  std::string text = fmt::format("{}", value);
  text += text.find_first_of(".e") == std::string::npos ? ".0f" : "f";
  return std::signbit(value) ? "(" + text + ")" : text;
}

/// The device primitive for an upstream operation that C has no operator for.
llvm::StringRef primitive_for(Operation* op) {
  if (llvm::isa<arith::BitcastOp>(op)) {
    return op->getResult(0).getType().isF32() ? "from_bits" : "to_bits";
  }
  return llvm::StringSwitch<llvm::StringRef>(op->getName().getStringRef())
      .Case("arith.maxnumf", "max_number")
      .Case("arith.minnumf", "min_number")
      .Case("arith.maximumf", "max_or_nan")
      .Case("arith.minimumf", "min_or_nan")
      .Case("arith.maxui", "max_unsigned")
      .Case("arith.minui", "min_unsigned")
      .Case("math.fma", "multiply_add")
      .Case("math.absf", "magnitude")
      .Case("math.erf", "error_function")
      .Case("math.exp", "exponential")
      .Case("math.floor", "round_down")
      .Case("math.rsqrt", "reciprocal_root")
      .Case("math.tanh", "hyperbolic_tangent")
      .Default("");
}

/// The C comparison that an arith predicate's name stands for.
std::optional<emitc::CmpPredicate> comparison_for(llvm::StringRef predicate) {
  using emitc::CmpPredicate;
  return llvm::StringSwitch<std::optional<CmpPredicate>>(predicate)
      .Cases({"eq", "oeq"}, CmpPredicate::eq)
      .Cases({"ne", "une"}, CmpPredicate::ne)
      .Cases({"iult", "olt"}, CmpPredicate::lt)
      .Cases({"iule", "ole"}, CmpPredicate::le)
      .Cases({"iugt", "ogt"}, CmpPredicate::gt)
      .Cases({"iuge", "oge"}, CmpPredicate::ge)
      .Default(std::nullopt);
}

class Lowering {
 public:
  explicit Lowering(mlir::func::FuncOp kernel) : kernel_(kernel), b_(kernel.getLoc(), kernel) {}

  mlir::LogicalResult run() {
    llvm::SmallVector<mlir::BlockArgument> used;
    llvm::SmallVector<Type> types;
    llvm::SmallVector<mlir::DictionaryAttr> attributes;
    // A function with a result is called by position.
    const bool returns = kernel_.getNumResults() != 0;
    for (const mlir::BlockArgument argument : kernel_.getArguments()) {
      if (argument.use_empty() && !returns) continue;
      used.push_back(argument);
      types.push_back(c_type(argument.getType()));
      attributes.push_back(kernel_.getArgAttrDict(argument.getArgNumber()));
    }
    auto function = emitc::FuncOp::create(b_, kernel_.getName(),
                                          b_.getFunctionType(types, kernel_.getResultTypes()));
    if (!returns) function.setAllArgAttrs(attributes);
    function->setDiscardableAttrs(kernel_->getDiscardableAttrDictionary());
    // Unless told that one resident block will do, ptxas saves registers by issuing gathered loads
    // one after another.
    const char* resident = kernel_->hasAttr(gathers_name) ? ", 1" : "";
    function.setSpecifiersAttr(
        b_.getStrArrayAttr({returns || kernel_->hasAttr(epilogue_name)
                                ? "static __device__ __forceinline__"
                                : fmt::format("extern \"C\" __global__ __launch_bounds__({}{})",
                                              schedule_of(kernel_).getThreads(), resident)}));
    b_.setInsertionPointToStart(function.addEntryBlock());
    for (auto [from, to] : llvm::zip(used, function.getArguments())) {
      to.setLoc(from.getLoc());
      lowered_.map(from, to);
    }
    const bool done = lower_block(kernel_.front());
    emitc::ReturnOp::create(
        b_, returns && done ? lowered_.lookup(kernel_.front().back().getOperand(0)) : Value());
    return mlir::success(done);
  }

 private:
  Values lookup(mlir::ValueRange values) {
    return llvm::map_to_vector(values, [&](Value value) { return lowered_.lookup(value); });
  }

  Value call(llvm::StringRef primitive, mlir::TypeRange results, mlir::ValueRange inputs) {
    auto op = emitc::CallOpaqueOp::create(b_, results, primitive, inputs);
    return results.empty() ? Value() : op.getResult(0);
  }

  /// Heads each step of the program with a comment.
  void comment_on(Operation& op) {
    auto step = llvm::dyn_cast<mlir::NameLoc>(op.getLoc());
    if (!step || step == last_step_ || llvm::isa<arith::ConstantOp>(op)) return;
    last_step_ = step;
    emitc::VerbatimOp::create(b_, "// " + step.getName().str());
  }

  bool lower_block(mlir::Block& block) {
    for (Operation& op : block.without_terminator()) {
      comment_on(op);
      const std::optional<Values> results =
          llvm::TypeSwitch<Operation*, std::optional<Values>>(&op)
              .Case<ReadOp, WriteOp, RunOp, ReturnIfOp, AssertOp, mlir::scf::IfOp,
                    mlir::scf::ForOp>([&](auto it) { return lower(it); })
              .Default([&](Operation* it) -> std::optional<Values> {
                if (const Value value = lower_expression(it)) return Values{value};
                it->emitOpError("is not supported in a kernel");
                return std::nullopt;
              });
      if (!results) return false;
      lowered_.map(op.getResults(), *results);
    }
    return true;
  }

  Value lower_expression(Operation* op) {
    if (op->getNumResults() != 1) return {};
    const Type type = c_type(op->getResult(0).getType());
    const Values in = lookup(op->getOperands());
    const auto as = [&]<class Op>(std::type_identity<Op>) {
      return [&](auto) -> Value { return Op::create(b_, mlir::TypeRange(type), in); };
    };
    const auto compare = [&](const std::string& predicate) -> Value {
      const auto kind = comparison_for(predicate);
      return kind ? emitc::CmpOp::create(b_, type, *kind, in[0], in[1]) : Value();
    };
    if (auto flags = op->getAttrOfType<arith::FastMathFlagsAttr>("fastmath");
        flags && bitEnumContainsAll(flags.getValue(), arith::FastMathFlags::afn)) {
      if (llvm::isa<arith::DivFOp>(op)) return call("divide_roughly", type, in);
      if (op->getName().getStringRef() == "math.exp2")
        return call("binary_exponential_roughly", type, in);
    }
    return llvm::TypeSwitch<Operation*, Value>(op)
        .Case([&](arith::ConstantOp it) {
          return emitc::LiteralOp::create(b_, type, literal_text(it.getValue()));
        })
        .Case<arith::AddIOp, arith::AddFOp>(as(std::type_identity<emitc::AddOp>()))
        .Case<arith::SubIOp, arith::SubFOp>(as(std::type_identity<emitc::SubOp>()))
        .Case<arith::MulIOp, arith::MulFOp>(as(std::type_identity<emitc::MulOp>()))
        .Case<arith::DivUIOp, arith::DivFOp>(as(std::type_identity<emitc::DivOp>()))
        .Case<arith::RemUIOp>(as(std::type_identity<emitc::RemOp>()))
        .Case<arith::NegFOp>(as(std::type_identity<emitc::UnaryMinusOp>()))
        .Case<arith::AndIOp>(as(std::type_identity<emitc::BitwiseAndOp>()))
        .Case<arith::OrIOp>(as(std::type_identity<emitc::BitwiseOrOp>()))
        .Case<arith::XOrIOp>(as(std::type_identity<emitc::BitwiseXorOp>()))
        .Case<arith::ShLIOp>(as(std::type_identity<emitc::BitwiseLeftShiftOp>()))
        .Case<arith::ShRUIOp>(as(std::type_identity<emitc::BitwiseRightShiftOp>()))
        .Case<arith::SelectOp>(as(std::type_identity<emitc::ConditionalOp>()))
        .Case<arith::ExtUIOp, arith::TruncIOp>(as(std::type_identity<emitc::CastOp>()))
        .Case([&](arith::CmpFOp it) { return compare(stringifyEnum(it.getPredicate()).str()); })
        .Case([&](arith::CmpIOp it) {
          // The same letters mean "unsigned" here and "unordered" in a float comparison.
          const std::string name = stringifyEnum(it.getPredicate()).str();
          return compare(name.starts_with('u') ? "i" + name : name);
        })
        .Case([&](CallOp it) { return call(it.getPrimitive(), type, in); })
        .Default([&](Operation* it) {
          const llvm::StringRef primitive = primitive_for(it);
          return primitive.empty() ? Value() : call(primitive, type, in);
        });
  }

  /// The address and condition of a read or write.
  Values address_of(auto access) {
    const Values in = lookup({access.getBase(), access.getOffset(), access.getInside()});
    return {emitc::AddOp::create(b_, in[0].getType(), in[0], in[1]), in[2]};
  }

  static const char* space_of(Value base) {
    return base.getType().isInteger(64) ? "global" : "shared";
  }

  Values lower(ReadOp op) {
    const std::string primitive = fmt::format(
        "read_{}_{}", op.getUncached() ? "uncached" : space_of(op.getBase()), op.getBytes());
    const Type word = c_type(b_.getI32Type());
    if (op.getNumResults() == 1) return {call(primitive, word, address_of(op))};
    const Value words = call(primitive, c_type(b_.getIntegerType(128)), address_of(op));
    Values results;
    for (const mlir::OpResult result : op.getWords()) {
      const Value number =
          emitc::LiteralOp::create(b_, word, std::to_string(result.getResultNumber()));
      results.push_back(call("word", word, {words, number}));
    }
    return results;
  }

  Values lower(WriteOp op) {
    Values inputs = address_of(op);
    inputs.append(lookup(op.getWords()));
    call(fmt::format("write_{}_{}", space_of(op.getBase()), op.getBytes()), {}, inputs);
    return {};
  }

  Values lower(RunOp op) {
    const Value result = call(op.getPrimitive(), llvm::map_to_vector(op->getResultTypes(), c_type),
                              lookup(op.getInputs()));
    return result ? Values{result} : Values();
  }

  Values lower(AssertOp op) {
    const Values mask = lookup(op.getMask());
    emitc::VerbatimOp::create(b_, "assert_that({}, \"" + op.getRule().str() + "\");", mask);
    return mask;
  }

  Values lower(ReturnIfOp op) {
    emitc::VerbatimOp::create(b_, "if ({}) return;", lookup(op.getCondition()));
    return {};
  }

  std::optional<Values> lower(mlir::scf::IfOp op) {
    auto branch = emitc::IfOp::create(b_, lowered_.lookup(op.getCondition()), false);
    b_.setInsertionPointToStart(&branch.getThenRegion().front());
    if (!lower_block(*op.thenBlock())) return std::nullopt;
    emitc::YieldOp::create(b_);
    b_.setInsertionPointAfter(branch);
    return Values();
  }

  /// Carried values become variables.
  std::optional<Values> lower(mlir::scf::ForOp op) {
    const auto assign = [&](mlir::ValueRange variables, mlir::ValueRange values) {
      for (const auto [variable, value] : llvm::zip(variables, lookup(values))) {
        emitc::AssignOp::create(b_, variable, value);
      }
    };
    const auto load = [&](Value variable) -> Value {
      auto type = llvm::cast<emitc::LValueType>(variable.getType());
      return emitc::LoadOp::create(b_, type.getValueType(), variable);
    };
    const Values variables = llvm::map_to_vector(op.getResultTypes(), [&](Type type) -> Value {
      return emitc::VariableOp::create(b_, emitc::LValueType::get(c_type(type)),
                                       emitc::OpaqueAttr::get(b_.getContext(), ""));
    });
    assign(variables, op.getInitArgs());
    const Values bounds = lookup({op.getLowerBound(), op.getUpperBound(), op.getStep()});
    // A body is a whole strip already, and copies of it would only slow the compiler down.
    emitc::VerbatimOp::create(b_, "#pragma unroll 1");
    auto loop = emitc::ForOp::create(b_, bounds[0], bounds[1], bounds[2]);
    b_.setInsertionPointToStart(loop.getBody());
    lowered_.map(op.getInductionVar(), loop.getInductionVar());
    lowered_.map(op.getRegionIterArgs(), llvm::map_to_vector(variables, load));
    if (!lower_block(*op.getBody())) return std::nullopt;
    assign(variables, op.getYieldedValues());
    b_.setInsertionPointAfter(loop);
    return llvm::map_to_vector(variables, load);
  }

  mlir::func::FuncOp kernel_;
  mlir::ImplicitLocOpBuilder b_;
  mlir::IRMapping lowered_;
  mlir::NameLoc last_step_;
};

}  // namespace

mlir::LogicalResult lower_to_emitc(mlir::func::FuncOp kernel) {
  if (failed(Lowering(kernel).run())) return mlir::failure();
  kernel.erase();
  return mlir::success();
}

}  // namespace tilecast::tile
