// From the types of the dialect to the descriptions that the runtime reads, and back.
#pragma once

#include "codegen/dialect/tile.h"
#include "codegen/spec/signature.h"

namespace tilecast::tile {

/// Nothing for a type that the format table lacks.
std::optional<codegen::Format> format_of(mlir::Type element);
mlir::Type type_of(codegen::Format format, mlir::MLIRContext* context);
codegen::ViewShape view_shape_of(ViewType view);

/// By the names that programs have for them: "block_1x128", "gelu_exact".
std::optional<codegen::Recipe> recipe_named(llvm::StringRef name);
std::optional<codegen::Activation> activation_named(llvm::StringRef name);

/// Whether `op` writes to a view, which is then its last operand.
inline bool writes_view(mlir::Operation* op) {
  return llvm::isa<StoreOp, ScatterOp, TotalOp, RaiseOp>(op);
}

/// Which of the call's operands an argument of a kernel is.
std::size_t operand_of(mlir::BlockArgument argument);
codegen::Supplied supplied_for(mlir::BlockArgument argument);
/// The elements of the tile that each of an operation's results stands for, or that it mixes.
Extents block_of(mlir::Operation& op);
/// Leaves the matrix open.
codegen::Needs read_needs(mlir::func::FuncOp kernel);
/// Leaves each `reach` open.
codegen::Signature read_signature(mlir::func::FuncOp kernel);

}  // namespace tilecast::tile
