// Runs a program through the passes and prints the result.
#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSet.h>
#include <mlir/Dialect/EmitC/IR/EmitC.h>
#include <mlir/IR/Verifier.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Target/Cpp/CppEmitter.h>

#include "codegen/codegen.h"
#include "codegen/dialect/signature.h"
#include "codegen/passes/lower_decoder.h"
#include "codegen/passes/lower_loop_programs.h"
#include "codegen/passes/passes.h"
#include "codegen/primitives.h"
#include "codegen/programs/gemm_slots.h"
#include "codegen/programs/programs.h"
#include "codegen/skeletons/gemm/source.h"
#include "codegen/skeletons/repack.h"
#include "codegen/skeletons/route.h"
#include "codegen/spec/words.h"
#include "codegen/user/kernel.h"
#include "codegen/user/slots.h"

namespace tilecast::codegen {
namespace {

using llvm::StringRef;

/// One kernel on its way through the passes. Each has a context of its own, so none is shared
/// between threads and nothing outlives the call.
class Compilation {
 public:
  /// With `build`, it has only the program that this makes.
  explicit Compilation(const KernelSpec& spec,
                       void (*build)(const KernelSpec&, mlir::ModuleOp) = nullptr)
      : context_(mlir::MLIRContext::Threading::DISABLED),
        handler_(&context_, [this](mlir::Diagnostic& it) { diagnostics_ += "\n" + it.str(); }),
        module_(mlir::ModuleOp::create(mlir::UnknownLoc::get(&context_))),
        name_(to_text(spec)) {
    context_.loadDialect<tile::TileDialect>();
    context_.printOpOnDiagnostic(false);
    if (build != nullptr) {
      build(spec, *module_);
    } else if (spec.operation == Operation::program) {
      const std::shared_ptr<const UserProgram> program = find_program(spec.program);
      build_user_program(*program, spec, *module_);
      program_diagnostics_.emplace(context_, program->start);
    } else if (spec.operation == Operation::gemm) {
      loop_module_ = mlir::ModuleOp::create(module_->getLoc());
      if (spec.gemm.has_decoder()) {
        build_user_decoder(spec, *loop_module_);
      } else if (spec.gemm.expands()) {
        build_decode(spec, *loop_module_);
      }
      if (!spec.gemm.expands() || spec.gemm.repacked) build_promote(spec, *loop_module_);
      check(mlir::verify(*loop_module_));
      build_epilogue(spec, *module_);
      if (has_epilogue(spec)) {
        program_diagnostics_.emplace(context_, find_program(spec.program)->start);
      }
    } else {
      build_program(spec, *module_);
    }
    check(mlir::verify(*module_));
  }

  void run(void (*add_passes)(mlir::OpPassManager&)) {
    mlir::PassManager passes(&context_);
    add_passes(passes);
    check(passes.run(*module_));
  }

  std::string cpp() {
    std::string text;
    llvm::raw_string_ostream stream(text);
    check(mlir::emitc::translateToCpp(*module_, stream));
    return text;
  }

  mlir::func::FuncOp program() { return *module_->getOps<mlir::func::FuncOp>().begin(); }
  /// A GEMM's decode, promote or both; its program() is the epilogue.
  auto loop_programs() { return loop_module_->getOps<mlir::func::FuncOp>(); }
  mlir::emitc::FuncOp function() { return *module_->getOps<mlir::emitc::FuncOp>().begin(); }

 private:
  void check(mlir::LogicalResult result) const {
    if (program_diagnostics_) program_diagnostics_->check(result);
    if (failed(result)) throw GenerationError("cannot generate '" + name_ + "':" + diagnostics_);
  }

  mlir::MLIRContext context_;
  std::string diagnostics_;
  mlir::ScopedDiagnosticHandler handler_;
  std::optional<ProgramDiagnostics> program_diagnostics_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  mlir::OwningOpRef<mlir::ModuleOp> loop_module_;
  std::string name_;
};

std::string ir_of(mlir::func::FuncOp program) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  program->print(stream, mlir::OpPrintingFlags().useLocalScope());
  return text + "\n";
}

/// Splits source into identifiers and what lies between them.
void for_each_token(StringRef source, llvm::function_ref<void(StringRef)> visit) {
  const auto in_word = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  while (!source.empty()) {
    const StringRef token =
        in_word(source.front()) ? source.take_while(in_word) : source.take_until(in_word);
    visit(token);
    source = source.drop_front(token.size());
  }
}

StringRef parameter_name(mlir::BlockArgument argument) {
  return llvm::cast<mlir::NameLoc>(argument.getLoc()).getName();
}

/// EmitC numbers all values, the parameters first.
std::string with_parameter_names(StringRef source, mlir::emitc::FuncOp function) {
  llvm::StringMap<StringRef> names;
  for (const mlir::BlockArgument argument : function.getArguments()) {
    names[fmt::format("v{}", argument.getArgNumber() + 1)] = parameter_name(argument);
  }
  std::string named;
  for_each_token(source, [&](StringRef token) {
    const StringRef name = names.lookup(token);
    named += name.empty() ? token : name;
  });
  return named;
}

std::string primitives_used_by(StringRef source, const Target& target) {
  llvm::StringSet<> used;
  const auto note = [&](StringRef token) { used.insert(token); };
  for_each_token(source, note);
  std::string text;
  for (const Primitive& primitive : llvm::reverse(primitives())) {
    if (!used.contains(primitive.name)) continue;
    const std::string_view definition = target.is_emulator() ? primitive.host
                                        : target.has_fp8()   ? primitive.cuda
                                                             : primitive.ampere;
    for_each_token(definition, note);
    text.insert(0, std::string(definition) + "\n\n");
  }
  return text;
}

LaunchDescription describe(mlir::emitc::FuncOp function) {
  auto domain = function->getAttrOfType<tile::DomainAttr>(tile::domain_name);
  auto schedule = function->getAttrOfType<tile::ScheduleAttr>(tile::schedule_name);
  LaunchDescription launch;
  launch.entry = function.getName();
  launch.threads = schedule.getThreads();
  launch.shared_bytes =
      function->getAttrOfType<mlir::IntegerAttr>(tile::shared_bytes_name).getInt();
  launch.tile_rows = domain.getTile().rows;
  launch.tile_columns = domain.getTile().columns;
  launch.tiles_per_block = schedule.getThreads() / schedule.getWalk().getValue().team();
  for (unsigned i = 0; i < function.getNumArguments(); ++i) {
    launch.parameters.push_back(
        function.getArgAttrOfType<mlir::IntegerAttr>(i, tile::argument_name).getInt());
  }
  return launch;
}

/// By the name of each of an epilogue's operands.
llvm::StringMap<EpilogueParameter> roles_of(mlir::func::FuncOp program) {
  llvm::StringMap<EpilogueParameter> roles;
  for (const mlir::BlockArgument argument : program.getArguments()) {
    const mlir::DictionaryAttr marks = program.getArgAttrDict(argument.getArgNumber());
    if (tile::operand_of(argument) == max_operands) continue;
    EpilogueParameter& parameter = roles[parameter_name(argument)];
    if (auto role = marks.getAs<mlir::IntegerAttr>(tile::role_name)) {
      parameter.role = static_cast<EpilogueRole>(role.getInt());
    }
    if (auto absent = marks.getAs<mlir::FloatAttr>(tile::absent_name)) {
      parameter.absent = absent.getValue().convertToFloat();
    }
  }
  return roles;
}

/// Defines `quantize_rows`, which templates/gemm/hopper/feeders.j2 calls.
std::string lower_feed(const KernelSpec& spec) {
  constexpr std::string_view layout = R"({}
static __device__ __forceinline__ void quantize_rows(const float* values, float epsilon, uint32_t* codes, uint32_t* scale) {{
  const uint32_t thread = thread_index() % 32, first_row = 0, first_column = 0, rows = 4, width = 128;
  {}
}}
)";
  if (spec.gemm.quantizes == Vector::none) return fmt::format(layout, "", "");
  Compilation compilation(spec, build_feed);
  compilation.run(tile::add_thread_lowering);
  compilation.run(tile::add_emitc_lowering);
  mlir::emitc::FuncOp function = compilation.function();
  return fmt::format(
      layout, with_parameter_names(compilation.cpp(), function),
      "feed(" + llvm::join(llvm::map_range(function.getArguments(), parameter_name), ", ") + ");");
}

GeneratedKernel lower_program(const KernelSpec& spec) {
  Compilation compilation(spec);
  const bool is_epilogue = spec.operation == Operation::gemm;
  const auto roles = is_epilogue ? roles_of(compilation.program()) : decltype(roles_of({}))();
  compilation.run(tile::add_thread_lowering);
  compilation.run(tile::add_emitc_lowering);
  mlir::emitc::FuncOp function = compilation.function();
  GeneratedKernel generated{with_parameter_names(compilation.cpp(), function), describe(function)};
  if (!is_epilogue) return generated;

  Epilogue epilogue{generated.source, {}, generated.launch.shared_bytes};
  for (const mlir::BlockArgument argument : function.getArguments()) {
    StringRef operand = parameter_name(argument);
    operand.consume_back("_pitch");
    EpilogueParameter& parameter = epilogue.parameters.emplace_back(roles.lookup(operand));
    parameter.name = parameter_name(argument);
    if (!roles.contains(operand)) continue;
    parameter.argument = generated.launch.parameters[argument.getArgNumber()];
    parameter.type = argument.getType().isF32()
                         ? "float"
                         : fmt::format("uint{}_t", tile::stored_bits(argument.getType()));
  }
  const auto lower_decode = spec.gemm.has_decoder() ? tile::lower_user_decoder
                            : spec.gemm.repacked    ? tile::lower_repacked_decode
                                                    : tile::lower_decode;
  std::string loop_programs = spec.gemm.is_fed() ? lower_feed(spec) : "";
  for (mlir::func::FuncOp program : compilation.loop_programs()) {
    const bool decodes = spec.gemm.has_decoder() || program.getName() == "decode";
    loop_programs += (decodes ? lower_decode : tile::lower_promote)(program);
  }
  return gemm_kernel(spec, loop_programs, epilogue);
}

}  // namespace

GeneratedKernel generate(const KernelSpec& spec) {
  GeneratedKernel generated = spec.operation == Operation::route    ? route_kernel(spec)
                              : spec.operation == Operation::repack ? repack_kernel(spec)
                                                                    : lower_program(spec);
  const LaunchDescription& launch = generated.launch;
  generated.source = fmt::format(
      "// {}\n// A block has {} threads, {} bytes of shared memory and {} tile(s) of {} x "
      "{}.\n\n{}{}",
      to_text(spec), launch.threads, launch.shared_bytes, launch.tiles_per_block, launch.tile_rows,
      launch.tile_columns, primitives_used_by(generated.source, spec.target), generated.source);
  return generated;
}

Signature signature_of(const KernelSpec& spec) {
  return tile::read_signature(Compilation(spec).program());
}

std::string print_ir(const KernelSpec& spec, IrLevel level) {
  if (spec.operation == Operation::route || spec.operation == Operation::repack) {
    throw SpecError(show(spec.operation) +
                    " is no tile program, so it has no IR; its first stage is the source");
  }
  Compilation compilation(spec);
  if (level == IrLevel::thread) compilation.run(tile::add_thread_lowering);
  std::string text;
  if (spec.operation == Operation::gemm && level == IrLevel::tile) {
    for (const mlir::func::FuncOp program : compilation.loop_programs()) text += ir_of(program);
  }
  return text + ir_of(compilation.program());
}

}  // namespace tilecast::codegen
