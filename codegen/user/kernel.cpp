#include "codegen/user/kernel.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/SourceMgr.h>
#include <mlir/AsmParser/AsmParser.h>
#include <mlir/IR/AsmState.h>
#include <mlir/IR/Verifier.h>

#include <numeric>

#include "codegen/dialect/marks.h"
#include "codegen/passes/passes.h"
#include "codegen/programs/programs.h"
#include "codegen/user/operations.h"

namespace tilecast::codegen {
namespace {

namespace arith = mlir::arith;
using mlir::Value;
using mlir::func::FuncOp;

constexpr std::int64_t max_thread_steps = 16384;

/// Shows in profilers. Only letters and digits of the user's name reach the source.
std::string entry_name(llvm::StringRef name) {
  std::string entry = "tilecast_program_";
  for (const char c : name) entry += llvm::isAlnum(c) ? c : '_';
  return entry;
}

void align_views(FuncOp kernel, const KernelSpec& spec) {
  for (Value argument : kernel.getArguments()) {
    auto view = llvm::dyn_cast<tile::ViewType>(argument.getType());
    if (!view || !has_vector_accesses(view_shape_of(view))) continue;
    argument.setType(tile::ViewType::get(
        view.getContext(), view.getElement(), view.getPer(), view.getTransposed(),
        view.getPacking(), view.getPad(),
        std::gcd<std::int64_t>(view.getTransposed() ? spec.row_align : spec.align, view.getWrap()),
        view.getWrap(), 0));
  }
  kernel.setType(
      mlir::FunctionType::get(kernel.getContext(), kernel.front().getArgumentTypes(), {}));
}

void mark_members(FuncOp kernel, const UserProgram& program, const KernelSpec& spec) {
  mlir::Builder b(kernel);
  for (unsigned i = 0; i < kernel.getNumArguments(); ++i) {
    kernel.setArgAttr(i, tile::operand_name, b.getI64IntegerAttr(operand_at(i, spec).number));
  }
  for (const auto [i, view] : llvm::enumerate(program.views)) {
    const bool shared = (spec.shared_views >> i & 1) != 0;
    if (!shared && has_each_element(view.view)) continue;
    kernel.setArgAttr(view.operand, shared ? tile::shared_name : tile::back_to_back_name,
                      b.getUnitAttr());
  }
}

/// What the passes take in place of `op`, or null if they take it as it is.
Value replacement_for(mlir::Operation& op) {
  mlir::ImplicitLocOpBuilder b(op.getLoc(), &op);
  if (auto constant = llvm::dyn_cast<arith::ConstantOp>(op)) {
    auto splat = llvm::dyn_cast<mlir::SplatElementsAttr>(constant.getValue());
    if (!splat) return {};
    const auto number = llvm::cast<mlir::TypedAttr>(splat.getSplatValue<mlir::Attribute>());
    return tile::BroadcastOp::create(b, constant.getType(), arith::ConstantOp::create(b, number));
  }
  const UserOperation* kind = find_operation(op.getName().getStringRef());
  auto flags = op.getAttrOfType<arith::FastMathFlagsAttr>("fastmath");
  const bool rough = flags && flags.getValue() == arith::FastMathFlags::afn;
  if (kind == nullptr || kind->primitive.empty() || rough) return {};
  std::string primitive(kind->primitive);
  if (auto it = llvm::dyn_cast<arith::CmpIOp>(op)) primitive += stringifyEnum(it.getPredicate());
  if (auto it = llvm::dyn_cast<arith::CmpFOp>(op)) primitive += stringifyEnum(it.getPredicate());
  return tile::CallOp::create(b, op.getResult(0).getType(), primitive, op.getOperands());
}

/// Roughly, the statements that one thread needs for `op`.
std::int64_t steps_of(mlir::Operation* op, const tile::Layout& walk) {
  std::int64_t registers = 1;
  for (const Value value : llvm::concat<const Value>(llvm::SmallVector<Value>(op->getOperands()),
                                                     llvm::SmallVector<Value>(op->getResults()))) {
    if (!llvm::isa<mlir::RankedTensorType>(value.getType())) continue;
    const auto layout = walk.coarsened(tile::tile_around(op), tile::shape_of(value));
    registers = std::max(registers, tile::count(layout.value_or(walk).reg));
  }
  // Compilers expand each division and most functions into many instructions.
  const llvm::StringRef name = op->getName().getStringRef();
  const bool expands = name.starts_with("arith.div") || name.starts_with("arith.rem") ||
                       (name.starts_with("math.") && name != "math.absf" && name != "math.fma");
  if (expands || llvm::isa<tile::ReduceOp, tile::YieldOp, tile::HadamardOp>(op)) {
    return 8 * registers;
  }
  const bool accesses =
      llvm::isa<tile::LoadOp, tile::GatherOp, tile::StoreOp, tile::ScatterOp, tile::RandomOp>(op);
  return accesses ? 4 * registers : registers;
}

}  // namespace

ProgramDiagnostics::ProgramDiagnostics(mlir::MLIRContext& context, TextPlace fallback)
    : place_(fallback), handler_(&context, [this](mlir::Diagnostic& diagnostic) {
        if (!reason_.empty() || diagnostic.getSeverity() != mlir::DiagnosticSeverity::Error) return;
        place_ = place_of(diagnostic.getLocation(), place_);
        reason_ = diagnostic.str();
      }) {}

void ProgramDiagnostics::check(mlir::LogicalResult result) const {
  if (failed(result)) reject_at(place_, reason_.empty() ? "the text is not a program" : reason_);
}

TextPlace place_of(mlir::Location location, TextPlace fallback) {
  auto place = location->findInstanceOf<mlir::FileLineColLoc>();
  return place && place.getLine() != 0 ? TextPlace{place.getLine(), place.getColumn()} : fallback;
}

FuncOp parse_program(const std::string& text, mlir::ModuleOp module) {
  const ProgramDiagnostics diagnostics(*module.getContext(), {});
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(text, "program"), {});
  // Verifiers come second, so that only those of the allowed operations ever run.
  const mlir::ParserConfig config(module.getContext(), /*verifyAfterParse=*/false);
  diagnostics.check(mlir::parseAsmSourceFile(sources, module.getBody(), config));
  const FuncOp kernel = check_contents(module);
  diagnostics.check(mlir::verify(module));
  check_uses(kernel);
  inline_calls(kernel);
  return kernel;
}

void retile(FuncOp kernel, tile::Extents chosen) {
  const tile::Extents nominal = tile::domain_of(kernel).getTile();
  for (mlir::Operation& op : kernel.front()) {
    for (Value result : op.getResults()) {
      auto type = llvm::dyn_cast<mlir::RankedTensorType>(result.getType());
      if (!type) continue;
      tile::Extents shape = tile::shape_of(result);
      for (const int axis : {tile::row_axis, tile::column_axis}) {
        if (shape[axis] == 1) continue;
        shape[axis] = std::max<std::int64_t>(chosen[axis] / (nominal[axis] / shape[axis]), 1);
      }
      type = type.clone({shape.rows, shape.columns});
      result.setType(type);
      if (auto constant = llvm::dyn_cast<arith::ConstantOp>(op)) {
        constant.setValueAttr(
            llvm::cast<mlir::SplatElementsAttr>(constant.getValue()).resizeSplat(type));
      } else if (auto reduce = llvm::dyn_cast<tile::ReduceOp>(op)) {
        const tile::Extents input = tile::shape_of(reduce.getInput());
        reduce.setBlock({input.rows / shape.rows, input.columns / shape.columns});
      }
    }
  }
}

void check_code_size(FuncOp kernel) {
  const ProgramDiagnostics diagnostics(*kernel.getContext(), place_of(kernel.getLoc()));
  mlir::OwningOpRef<FuncOp> copy(kernel.clone());
  diagnostics.check(tile::strip_mine(*copy));
  const tile::Layout walk = tile::schedule_of(kernel).getWalk().getValue();
  std::int64_t steps = 0;
  diagnostics.check(mlir::failure(
      copy->walk([&](mlir::Operation* op) -> mlir::WalkResult {
            steps += steps_of(op, walk);
            if (steps <= max_thread_steps) return mlir::WalkResult::advance();
            return op->emitError(fmt::format(
                "the generated code is over the limit of {} steps for a thread", max_thread_steps));
          })
          .wasInterrupted()));
}

void call_primitives(FuncOp kernel) {
  for (mlir::Operation& op : llvm::make_early_inc_range(kernel.front())) {
    if (const Value replacement = replacement_for(op)) {
      op.getResult(0).replaceAllUsesWith(replacement);
      op.erase();
    }
  }
}

void build_user_program(const UserProgram& program, const KernelSpec& spec, mlir::ModuleOp module) {
  if (program.slot.kind != ProgramKind::kernel) {
    reject_at(program.start, "a program with a tile.result runs only inside a GEMM");
  }
  FuncOp kernel = parse_program(program.text, module);
  kernel.setName(entry_name(kernel.getName()));
  align_views(kernel, spec);
  const auto [domain, schedule] = attributes_of(spec, kernel.getContext());
  if (kernel->removeAttr(tile::free_name)) {
    retile(kernel, domain.getTile());
    kernel->setAttr(tile::any_order_name, mlir::UnitAttr::get(kernel.getContext()));
  }
  kernel->setAttr(tile::domain_name, domain);
  kernel->setAttr(tile::schedule_name, schedule);
  if (spec.members == Members::grouped) mark_members(kernel, program, spec);
  check_code_size(kernel);
  call_primitives(kernel);
}

}  // namespace tilecast::codegen
