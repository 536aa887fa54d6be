#include "codegen/passes/lower_loop_programs.h"

#include <fmt/format.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>
#include <mlir/IR/TypeUtilities.h>

#include <algorithm>
#include <climits>
#include <set>

#include "codegen/codegen.h"
#include "codegen/dialect/tile.h"
#include "codegen/primitives.h"

namespace tilecast::tile {
namespace {

[[noreturn]] void refuse_in_loop(mlir::Operation* op) {
  throw codegen::GenerationError("a main loop cannot compute " +
                                 op->getName().getStringRef().str());
}

/// What computes `value`, past what changes only its shape or type.
mlir::Operation* producer_of(mlir::Value value) {
  mlir::Operation* op = value.getDefiningOp();
  return llvm::isa<BroadcastOp, ConvertOp>(op) ? producer_of(op->getOperand(0)) : op;
}

mlir::Operation* stored_by(mlir::func::FuncOp program) {
  return producer_of((*program.getOps<StoreOp>().begin())->getOperand(0));
}

/// The names of the views that `op` depends on.
std::set<std::string> inputs_of(mlir::Operation* op) {
  if (llvm::isa<LoadOp>(op))
    return {llvm::cast<mlir::NameLoc>(op->getOperand(0).getLoc()).getName().str()};
  std::set<std::string> names;
  for (const mlir::Value operand : op->getOperands()) names.merge(inputs_of(producer_of(operand)));
  return names;
}

std::string scalar_expression(mlir::Operation* op) {
  const auto in = [&](unsigned i) { return scalar_expression(producer_of(op->getOperand(i))); };
  if (llvm::isa<LoadOp>(op)) return *inputs_of(op).begin();
  if (llvm::isa<mlir::arith::AddFOp>(op)) return fmt::format("({} + {})", in(0), in(1));
  if (llvm::isa<mlir::arith::MulFOp>(op)) return fmt::format("({} * {})", in(0), in(1));
  if (!llvm::isa<mlir::math::FmaOp>(op)) refuse_in_loop(op);
  return fmt::format("multiply_add({}, {}, {})", in(0), in(1), in(2));
}

bool has_primitive(const std::string& name) {
  return std::ranges::count(codegen::primitives(), name, &codegen::Primitive::name) != 0;
}

/// The two pairs of the four lowest elements of a `word`, by the fastest primitive that there is.
/// `op` is a load, or its product with a power of two.
std::string input_pairs(mlir::Operation* op, std::string& members) {
  llvm::APFloat factor(1.0F);
  const bool scaled =
      llvm::isa<mlir::arith::MulFOp>(op) &&
      mlir::matchPattern(producer_of(op->getOperand(1)), mlir::m_ConstantFloat(&factor));
  mlir::Operation* load = scaled ? producer_of(op->getOperand(0)) : op;
  if (!llvm::isa<LoadOp>(load) || factor.getExactLog2() == INT_MIN) refuse_in_loop(op);
  const int shift = -factor.getExactLog2();
  const std::string format =
      narrow_format_name(mlir::getElementTypeOrSelf(load->getResult(0))).str();
  if (has_primitive(format + "_pairs")) {
    members += fmt::format("  {}_tables tables;\n", format);
    return fmt::format("{}_pairs<{}>(word, tables)", format, shift);
  }
  const auto pair = [&](int i) {
    const std::string whole =
        has_primitive(format + "_pair")
            ? fmt::format("{}_pair(word, {})", format, i)
            : fmt::format("bf16_narrow({0}_widen(word, {1}), {0}_widen(word, {2}))", format, 2 * i,
                          2 * i + 1);
    return scaled ? fmt::format("bf16_products({}, {:#x})", whole, (127 - shift) * 0x800080)
                  : whole;
  };
  return "{{" + pair(0) + ", " + pair(1) + "}}";
}

std::string pair_expression(mlir::Operation* op, std::string& members) {
  if (const std::set<std::string> inputs = inputs_of(op); inputs.size() == 1) {
    const std::string pairs = input_pairs(op, members);
    members += "  __device__ __forceinline__ Words " + *inputs.begin() +
               "(uint32_t word) const { return " + pairs + "; }\n";
    return *inputs.begin();
  }
  if (!llvm::isa<mlir::arith::MulFOp>(op)) refuse_in_loop(op);
  const std::string left = pair_expression(producer_of(op->getOperand(0)), members);
  return fmt::format("bf16_products({}, {})", left,
                     pair_expression(producer_of(op->getOperand(1)), members));
}

std::string element_name(mlir::Type element) {
  return element.isF32() ? "fp32" : narrow_format_name(element).str();
}

/// The formats of a program that multiplies codes, less their zero points, by scales.
struct DecodedFormats {
  explicit DecodedFormats(mlir::func::FuncOp program) {
    mlir::Operation* product = stored_by(program);
    if (!llvm::isa<mlir::arith::MulFOp>(product)) refuse_in_loop(product);
    mlir::Operation* first = producer_of(product->getOperand(0));
    if (llvm::isa<mlir::arith::SubFOp>(first)) first = producer_of(first->getOperand(0));
    const auto loaded = [](mlir::Operation* op) {
      if (!llvm::isa<LoadOp>(op)) refuse_in_loop(op);
      return element_name(mlir::getElementTypeOrSelf(op->getResult(0)));
    };
    codes = loaded(first);
    scales = loaded(producer_of(product->getOperand(1)));
    weights =
        element_name(mlir::getElementTypeOrSelf((*program.getOps<StoreOp>().begin()).getValue()));
  }

  std::string codes;
  std::string scales;
  std::string weights;
};

/// The bodies of a DecodeProgram's functions. These defaults multiply in FP32, and suit any codes
/// of a byte.
struct DecodeBodies {
  std::string shift = "0";
  std::string factor = "to_bits(scale)";
  std::string folding = "to_bits(multiplier)";
  std::string folded = "factor(scale(scales, i) * from_bits(folding))";
  std::string codes = "{}";
  std::string weights;
};

DecodeBodies decode_bodies(const DecodedFormats& of) {
  DecodeBodies body;
  const bool to_bytes = of.weights == "e4m3";
  if (to_bytes && of.scales == "e8m0" && has_primitive(of.codes + "_raised")) {
    // The factor is an exponent, which goes into a table of the codes' values.
    body.factor = "(to_bits(scale) >> 23) - 122";
    body.folding = "(to_bits(multiplier) >> 23) - 249";
    body.folded = "dot_bytes(scales, 1 << 8 * i, folding)";
    body.weights = of.codes + "_raised(word, first)";
    return body;
  }
  if (const std::string times = of.codes + "_times_" + of.scales;
      to_bytes && has_primitive(times)) {
    // The factor is two codes, and a power of two adds 8 to a code.
    body.factor = of.scales + "_multiples((to_bits(scale) >> 20) - 936, 0)";
    body.folding = "((to_bits(multiplier) >> 20) - 992) * 0x01010101";
    body.folded = of.scales + "_multiples(scales + folding, i)";
    body.weights = times + "(word, first, last)";
    return body;
  }
  const std::string exact = of.codes + "_as_" + of.weights;
  if (!has_primitive(exact)) {
    const auto two = [&](int i) {
      return fmt::format(
          "{0}_widen(word, {1}) * from_bits(first), {0}_widen(word, {2}) * from_bits(first)",
          of.codes, i, i + 1);
    };
    body.weights = to_bytes ? fmt::format("{{{{e4m3_narrow({}, {})}}}}", two(0), two(2))
                            : fmt::format("{{{{{0}_narrow({1}), {0}_narrow({2})}}}}", of.weights,
                                          two(0), two(2));
    return body;
  }
  const std::string pairs = to_bytes ? "fp16" : of.weights;
  body.shift = exact + "_shift";
  body.factor = pairs + "_narrow(scale, scale)";
  if (pairs == "bf16" && of.scales == "e8m0") {
    body.folding = "(to_bits(multiplier) >> 16) - 0x3F80";
    body.folded = "both_halves(dot_bytes(scales, 128u << 8 * i, folding), 0)";
  }
  body.codes = exact + "(word, zero)";
  const auto product = [&](int i, const char* factor) {
    return fmt::format("{}_products(codes(word, zero).at[{}], {})", of.weights, i, factor);
  };
  body.weights =
      "{{" + product(0, "first") + ", " +
      (to_bytes ? product(1, "last")
                : product(1, "first") + ", " + product(2, "last") + ", " + product(3, "last")) +
      "}}";
  return body;
}

}  // namespace

std::string lower_repacked_decode(mlir::func::FuncOp program) {
  const DecodedFormats formats(program);
  const DecodeBodies body = decode_bodies(formats);
  return fmt::format(R"(struct DecodeProgram {{
  /// `codes` are too small by this power of two, which a factor makes up for.
  static constexpr int shift = {1};
  {0} float scale(uint32_t scales, int i) {{ return {2}_widen(scales, i); }}
  /// A scale, as `weights` takes it.
  {0} uint32_t factor(float scale) {{ return {3}; }}
  /// Together these give the factor of a stored scale times a power of two.
  {0} uint32_t folding(float multiplier) {{ return {4}; }}
  {0} uint32_t folded(uint32_t scales, int i, uint32_t folding) {{ return {5}; }}
  {0} Words codes(uint32_t word, uint32_t zero) {{ return {6}; }}
  /// The factors are of the word's first 16 of k, and of the rest.
  {0} Words weights(uint32_t word, uint32_t zero, uint32_t first, uint32_t last) {{ return {7}; }}
}};
)",
                     "static __device__ __forceinline__", body.shift, formats.scales, body.factor,
                     body.folding, body.folded, body.codes, body.weights);
}

std::string lower_decode(mlir::func::FuncOp program) {
  std::string members;
  const std::string weights = pair_expression(stored_by(program), members);
  return fmt::format(R"(struct DecodeProgram {{
{}  static __device__ __forceinline__ uint32_t weights(uint32_t codes, uint32_t scales) {{ return {}; }}
}};
)",
                     members, weights);
}

std::string lower_promote(mlir::func::FuncOp program) {
  // By reference, as the loop does not set the scales that the program does not read.
  return fmt::format(
      R"(static __device__ __forceinline__ float promoted(float accumulator, float partial, const float& row_scale, const float& column_scale) {{
  return {};
}}
)",
      scalar_expression(stored_by(program)));
}

}  // namespace tilecast::tile
