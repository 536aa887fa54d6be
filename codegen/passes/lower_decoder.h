// A user's decoder is any elementwise program, so it becomes functions of one code and one scale.
#pragma once

#include <mlir/Dialect/Func/IR/FuncOps.h>

#include <string>

namespace tilecast::tile {

/// Whether it multiplies a function of a 4-bit code alone by one of the scale alone.
bool is_table_times_scale(mlir::func::FuncOp decoder);

/// Defines `DecodeProgram`, as templates/gemm/decode.j2 needs it. Throws GenerationError.
std::string lower_user_decoder(mlir::func::FuncOp decoder);

}  // namespace tilecast::tile
