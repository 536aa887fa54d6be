#include "codegen/user/user_program.h"

#include <fmt/format.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>
#include <llvm/Support/xxhash.h>

#include <map>
#include <mutex>

#include "codegen/codegen.h"
#include "codegen/user/kernel.h"

namespace tilecast::codegen {
namespace {

/// The programs that are alive. It is never destroyed, so they can be until the process ends.
struct Registry {
  std::mutex mutex;
  std::map<ProgramHash, std::weak_ptr<const UserProgram>> programs;
};

Registry& registry() {
  static auto* const instance = new Registry;
  return *instance;
}

void forget(const UserProgram* program) {
  const std::unique_ptr<const UserProgram> owner(program);
  const std::scoped_lock lock(registry().mutex);
  const auto entry = registry().programs.find(program->hash);
  if (entry != registry().programs.end() && entry->second.expired()) {
    registry().programs.erase(entry);
  }
}

/// Gives the live program with the same text, if there is one.
std::shared_ptr<const UserProgram> share(UserProgram program) {
  std::shared_ptr<const UserProgram> fresh(new UserProgram(std::move(program)), forget);
  const std::scoped_lock lock(registry().mutex);
  std::weak_ptr<const UserProgram>& entry = registry().programs[fresh->hash];
  if (auto known = entry.lock()) return known;
  entry = fresh;
  return fresh;
}

std::optional<Format> format_of(mlir::Type type) {
  if (type.isF32()) return Format::fp32;
  return llvm::StringSwitch<std::optional<Format>>(tile::narrow_format_name(type))
      .Case("fp16", Format::fp16)
      .Case("bf16", Format::bf16)
      .Case("e4m3", Format::e4m3)
      .Case("e5m2", Format::e5m2)
      .Case("e8m0", Format::e8m0)
      .Case("e2m1", Format::e2m1)
      .Default(std::nullopt);
}

void read_signature(UserProgram& program) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<tile::TileDialect>();
  context.printOpOnDiagnostic(false);
  const mlir::OwningOpRef module(mlir::ModuleOp::create(mlir::UnknownLoc::get(&context)));
  mlir::func::FuncOp kernel = parse_program(program.text, *module);
  program.start = place_of(kernel.getLoc());
  for (const mlir::BlockArgument argument : kernel.getArguments()) {
    auto view = llvm::dyn_cast<tile::ViewType>(argument.getType());
    const mlir::Type element = view ? view.getElement() : argument.getType();
    (view ? program.views : program.scalars)
        .push_back(
            {name_at(program.text, place_of(argument.getLoc())), argument.getArgNumber(),
             format_of(element), element.getIntOrFloatBitWidth(),
             view ? view_shape_of(view) : ViewShape(),
             llvm::any_of(argument.getUsers(), llvm::IsaPred<tile::StoreOp, tile::RaiseOp>)});
  }
}

}  // namespace

std::shared_ptr<const UserProgram> load_program(std::string_view text) {
  UserProgram loaded;
  loaded.text = screened_text(text);
  const llvm::XXH128_hash_t hash = llvm::xxh3_128bits(llvm::arrayRefFromStringRef(loaded.text));
  loaded.hash = {hash.high64, hash.low64};
  read_signature(loaded);
  std::shared_ptr<const UserProgram> program = share(std::move(loaded));
  // What the passes reject for the best of matrices, they reject for all.
  print_ir(parse_program_spec(*program, "width=4096"), IrLevel::thread);
  return program;
}

std::shared_ptr<const UserProgram> find_program(const ProgramHash& hash) {
  const std::scoped_lock lock(registry().mutex);
  const auto entry = registry().programs.find(hash);
  if (entry != registry().programs.end()) {
    if (auto program = entry->second.lock()) return program;
  }
  throw SpecError("no program has this hash; use tilecast_program_emit(), or emit --program FILE");
}

KernelSpec parse_program_spec(const UserProgram& program, std::string_view fields) {
  return parse_spec(
      fmt::format("program hash={:016x}{:016x} {}", program.hash[0], program.hash[1], fields));
}

}  // namespace tilecast::codegen
