#include "codegen/user/user_program.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/xxhash.h>

#include "codegen/codegen.h"
#include "codegen/user/kernel.h"
#include "codegen/user/slots.h"

namespace tilecast::codegen {
namespace {

void read_signature(UserProgram& program) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<tile::TileDialect>();
  context.printOpOnDiagnostic(false);
  const mlir::OwningOpRef module(mlir::ModuleOp::create(mlir::UnknownLoc::get(&context)));
  mlir::func::FuncOp kernel = parse_program(program.text, *module);
  program.start = place_of(kernel.getLoc());
  const std::vector<tile::Extents> reaches = reaches_of(kernel);
  static_cast<Signature&>(program) = tile::read_signature(kernel);
  program.slot = check_slot(kernel);
  program.needs.width = tile::domain_of(kernel).getWidth();
  for (std::vector<Parameter>* parameters : {&program.views, &program.scalars}) {
    for (Parameter& parameter : *parameters) {
      const mlir::Location location = kernel.getArgument(parameter.operand).getLoc();
      parameter.name = name_at(program.text, place_of(location));
      if (program.needs.has_tile()) parameter.reach = reaches[parameter.operand];
    }
  }
}

KernelSpec trial_spec(const UserProgram& program) try {
  if (program.slot.kind != ProgramKind::kernel) return parse_program_spec(program, "");
  const std::int64_t width = program.needs.width;
  return parse_program_spec(program, "width=" + std::to_string(width != 0 ? width : 4096));
} catch (const SpecError& error) {
  reject_at(program.start, error.what());
}

}  // namespace

std::shared_ptr<const UserProgram> load_program(std::string_view text) {
  UserProgram loaded;
  loaded.text = screened_text(text);
  const llvm::XXH128_hash_t hash = llvm::xxh3_128bits(llvm::arrayRefFromStringRef(loaded.text));
  loaded.hash = {hash.high64, hash.low64};
  read_signature(loaded);
  std::shared_ptr<const UserProgram> program = share_program(std::move(loaded));
  // What the passes reject for the best of matrices, they reject for all.
  print_ir(trial_spec(*program), IrLevel::thread);
  return program;
}

}  // namespace tilecast::codegen
