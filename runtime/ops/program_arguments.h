// Checks what a user's program is given, whether it runs alone or inside a GEMM.
#pragma once

#include <span>

#include "codegen/user/user_program.h"
#include "runtime/plan/call.h"

namespace tilecast::runtime {

void check_dtype(NamedSlot slot, const codegen::Parameter& view);

/// The matrix of a slot that has the shape which `view` needs over `domain`.
Matrix matrix_of(NamedSlot slot, const codegen::Parameter& view, tile::Extents domain);

/// Binds the program's scalar number `index` to `given[position]`.
void bind_scalar(Call& call, codegen::Operand operand, const codegen::UserProgram& program,
                 std::size_t index, std::span<const double> given, std::size_t position);

void check_swaps(const codegen::UserProgram& program, std::int64_t width);

}  // namespace tilecast::runtime
