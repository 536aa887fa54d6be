// The programs inside a GEMM's main loop are elementwise, and the loop orders their instructions.
// So they skip the passes, and become expressions. Each throws GenerationError at what it cannot.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <string>

namespace tilecast::tile {

/// Defines `DecodeProgram`, which computes in pairs of BF16; so each value must be exact in BF16.
/// What depends on one input alone is a function of that input's name, from a word of it to two
/// pairs, which the loop may call early or tabulate. `weights` joins their results.
std::string lower_decode(mlir::func::FuncOp program);
/// The same for templates/gemm/repacked.j2, in any format that an MMA takes.
std::string lower_repacked_decode(mlir::func::FuncOp program);

/// Defines `promoted`, for one element.
std::string lower_promote(mlir::func::FuncOp program);

}  // namespace tilecast::tile
