// From the text of a user's program to a kernel that the passes can take.
#pragma once

#include <mlir/IR/BuiltinOps.h>

#include "codegen/dialect/signature.h"
#include "codegen/user/text.h"

namespace tilecast::codegen {

/// Keeps the first error that MLIR reports while it lives, to blame it on the program's text.
class ProgramDiagnostics {
 public:
  /// `fallback` stands in for a location that the passes have lost.
  ProgramDiagnostics(mlir::MLIRContext& context, TextPlace fallback);

  /// Throws SpecError after a failure.
  void check(mlir::LogicalResult result) const;

 private:
  TextPlace place_;
  std::string reason_;
  mlir::ScopedDiagnosticHandler handler_;
};

TextPlace place_of(mlir::Location location, TextPlace fallback = {});

/// Parameter::reach for each argument of a checked function.
std::vector<tile::Extents> reaches_of(mlir::func::FuncOp kernel);

// The rest throws SpecError.

/// Blames `location`, for the reason that `parts` make up.
template <class... Parts>
void require(bool condition, mlir::Location location, const Parts&... parts) {
  if (condition) return;
  std::string reason;
  llvm::raw_string_ostream stream(reason);
  (stream << ... << parts);
  reject_at(place_of(location), reason);
}

/// Parses a screened text into the empty `module`, and checks it.
mlir::func::FuncOp parse_program(const std::string& text, mlir::ModuleOp module);

/// Checks that `module`, which is not verified yet, is one function of what programs may contain.
mlir::func::FuncOp check_contents(mlir::ModuleOp module);

/// Checks how the values and views of a verified function are used.
void check_uses(mlir::func::FuncOp kernel);

/// Replaces the operations that stand for others.
void inline_calls(mlir::func::FuncOp kernel);

/// Gives the values of a free program their shapes in the tile that the scheduler chose.
void retile(mlir::func::FuncOp kernel, tile::Extents chosen);

/// Measures the program with its sweeps, each of which repeats what it depends on.
void check_code_size(mlir::func::FuncOp kernel);

/// Replaces the operations that the passes do not take as they are.
void call_primitives(mlir::func::FuncOp kernel);

/// Fills the empty `module` with the kernel of `program` for `spec`.
void build_user_program(const UserProgram& program, const KernelSpec& spec, mlir::ModuleOp module);

}  // namespace tilecast::codegen
