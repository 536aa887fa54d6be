// Checks what a user's program is given, whether it runs alone or inside a GEMM.
#pragma once

#include "codegen/user/user_program.h"
#include "runtime/plan/call.h"

namespace tilecast::runtime {

void check_dtype(NamedSlot slot, const codegen::Parameter& view);

/// The matrix of a slot that has the shape which `view` needs over `domain`.
Matrix matrix_of(NamedSlot slot, const codegen::Parameter& view, tile::Extents domain);

void bind_scalar(Call& call, codegen::Operand operand, const codegen::Parameter& scalar,
                 double value);

void check_swaps(const codegen::UserProgram& program, std::int64_t width);

}  // namespace tilecast::runtime
