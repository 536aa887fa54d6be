// The tile dialect. docs/architecture.md gives the overview, the .td files each operation.
#pragma once

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

#include "codegen/dialect/layout.h"

namespace tilecast::tile {

llvm::hash_code hash_value(const Extents& extents);
llvm::hash_code hash_value(const Digit& digit);
llvm::hash_code hash_value(const Layout& layout);

}  // namespace tilecast::tile

#include "codegen/dialect/dialect.h.inc"
#include "codegen/dialect/enums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "codegen/dialect/attributes.h.inc"
#define GET_TYPEDEF_CLASSES
#include "codegen/dialect/types.h.inc"
#define GET_OP_CLASSES
#include "codegen/dialect/ops.h.inc"

namespace tilecast::tile {

// Attributes of a kernel.
inline constexpr llvm::StringLiteral domain_name = "tile.domain";
inline constexpr llvm::StringLiteral schedule_name = "tile.schedule";
inline constexpr llvm::StringLiteral shared_bytes_name = "tile.shared_bytes";
/// It is a function that a main loop calls with a tile's place, and its team is part of a block.
inline constexpr llvm::StringLiteral epilogue_name = "tile.epilogue";
/// The kernel just before it has waited for all earlier ones, and touches none of its views.
inline constexpr llvm::StringLiteral independent_name = "tile.independent";

// Attributes of a kernel's arguments.
/// Which of the call's operands this is; by default, its position.
inline constexpr llvm::StringLiteral operand_name = "tile.operand";
/// After distribution: the index of its value among the call's arguments.
inline constexpr llvm::StringLiteral argument_name = "tile.argument";
/// The view was complete before the kernel launched just before this one let it start.
inline constexpr llvm::StringLiteral settled_name = "tile.settled";
/// In an epilogue: the view is the caller's registers, which hold the tile in the schedule's walk.
inline constexpr llvm::StringLiteral sums_name = "tile.sums";
/// Likewise for a view that is written, whose elements the caller gets packed into words.
inline constexpr llvm::StringLiteral words_name = "tile.words";
/// In an epilogue: the view is one whole tile in shared memory, in swizzled rows of 128 bytes.
inline constexpr llvm::StringLiteral staged_name = "tile.staged";

/// In an epilogue: a codegen::EpilogueRole.
inline constexpr llvm::StringLiteral role_name = "tile.role";
/// In an epilogue: what an expert's number is where the call gives none.
inline constexpr llvm::StringLiteral absent_name = "tile.absent";

inline DomainAttr domain_of(mlir::func::FuncOp kernel) {
  return kernel->getAttrOfType<DomainAttr>(domain_name);
}

inline ScheduleAttr schedule_of(mlir::func::FuncOp kernel) {
  return kernel->getAttrOfType<ScheduleAttr>(schedule_name);
}

inline bool takes_magnitudes(Combiner combiner) {
  return combiner == Combiner::absmax || combiner == Combiner::absmax_or_nan;
}
inline int sweep_axis(ScheduleAttr schedule) { return static_cast<int>(schedule.getSweep()); }

inline Extents shape_of(mlir::Value tile) {
  auto type = llvm::cast<mlir::RankedTensorType>(tile.getType());
  return {type.getDimSize(row_axis), type.getDimSize(column_axis)};
}

/// The layout that tile-assign-layouts gave to a value.
inline Layout layout_of(mlir::Value tile) {
  auto type = llvm::cast<mlir::RankedTensorType>(tile.getType());
  return llvm::cast<LayoutAttr>(type.getEncoding()).getValue();
}

/// The tile that `op` works on: the kernel's, or a strip of it in a sweep.
Extents tile_around(mlir::Operation* op);

/// The shape of the entries of `view` that a tile covers.
Extents covered_shape(ViewType view, Extents tile);

/// What device primitives call a narrow format ("bf16", "e4m3"); empty for any other type.
llvm::StringRef narrow_format_name(mlir::Type type);
/// The bits that an element takes in memory and in registers.
std::int64_t stored_bits(mlir::Type element);

}  // namespace tilecast::tile
