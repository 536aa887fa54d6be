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
  const auto has = [&](const char* suffix) {
    return std::ranges::count(codegen::primitives(), format + suffix, &codegen::Primitive::name);
  };
  if (has("_pairs") != 0) {
    members += fmt::format("  {}_tables tables;\n", format);
    return fmt::format("{}_pairs<{}>(word, tables)", format, shift);
  }
  const auto pair = [&](int i) {
    const std::string whole =
        has("_pair") != 0 ? fmt::format("{}_pair(word, {})", format, i)
                          : fmt::format("bf16_narrow({0}_widen(word, {1}), {0}_widen(word, {2}))",
                                        format, 2 * i, 2 * i + 1);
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

}  // namespace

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
