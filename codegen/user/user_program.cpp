#include "codegen/user/user_program.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>
#include <llvm/Support/xxhash.h>

#include "codegen/codegen.h"
#include "codegen/dialect/marks.h"
#include "codegen/user/kernel.h"

namespace tilecast::codegen {
namespace {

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

int count_of(mlir::Value argument) {
  for (mlir::Operation* user : argument.getUsers()) {
    auto gather = llvm::dyn_cast<tile::GatherOp>(user);
    if (gather && gather.getView() == argument) {
      return static_cast<int>(llvm::cast<mlir::BlockArgument>(gather.getCount()).getArgNumber());
    }
  }
  return -1;
}

void read_signature(UserProgram& program) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<tile::TileDialect>();
  context.printOpOnDiagnostic(false);
  const mlir::OwningOpRef module(mlir::ModuleOp::create(mlir::UnknownLoc::get(&context)));
  mlir::func::FuncOp kernel = parse_program(program.text, *module);
  program.start = place_of(kernel.getLoc());
  const std::vector<tile::Extents> reaches = reaches_of(kernel);
  for (const mlir::BlockArgument argument : kernel.getArguments()) {
    auto view = llvm::dyn_cast<tile::ViewType>(argument.getType());
    const mlir::Type element = view ? view.getElement() : argument.getType();
    (view ? program.views : program.scalars)
        .push_back({name_at(program.text, place_of(argument.getLoc())), argument.getArgNumber(),
                    format_of(element), element.getIntOrFloatBitWidth(),
                    view ? view_shape_of(view) : ViewShape(),
                    llvm::any_of(argument.getUsers(), llvm::IsaPred<tile::StoreOp, tile::RaiseOp>),
                    kernel.getArgAttr(argument.getArgNumber(), tile::slice_name) != nullptr,
                    count_of(argument), reaches[argument.getArgNumber()]});
  }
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
  print_ir(parse_program_spec(*program, "width=4096"), IrLevel::thread);
  return program;
}

}  // namespace tilecast::codegen
