// Whether slots agree in their axes. An equal count of rows or elements proves nothing: a
// transposed operand has it too. Axes of extent 1 are ignored throughout.
#pragma once

#include <cstdint>

#include "runtime/plan/call.h"

namespace tilecast::runtime {

/// Whether the slot has at most one axis.
bool is_vector(NamedSlot slot);

bool has_axes(NamedSlot slot, std::int64_t rows, std::int64_t width);

/// Whether the slot's axes are those of the rows of `matrix`, some maybe merged: [6] or [2, 3], but
/// not [3, 2], for [2, 3, width].
bool has_entry_per_row(NamedSlot slot, NamedSlot matrix);

/// For two slots with as many rows: refuses them unless the leading axes of one are those of the
/// other, some maybe merged.
void check_same_row_axes(NamedSlot slot, NamedSlot model);

/// The same for a `slot` [width, a, b] that holds the transpose of `model` [a, b, width].
void check_transposed_axes(NamedSlot slot, NamedSlot model);

/// How many matrices the slot's shape stacks: the GEMM of all extents but the last two.
std::int64_t matrix_count(NamedSlot slot);

/// Whether `matrices` matrices of `rows` rows take as many runs of `unit` rows when each starts a
/// new run as when all are one matrix, though they do not lie alike.
bool stack_looks_flat(std::int64_t matrices, std::int64_t rows, std::int64_t unit);

/// For block scales that are about to be used as those of one matrix, all the rows of `tensor`.
/// Refuses a stack of scales unless it lies just so, with each matrix a multiple of `unit` rows. A
/// `unit` of 0 stands for a layout in which no stack does.
void check_scales_are_flat(NamedSlot scales, NamedTensor tensor, std::int64_t unit);

}  // namespace tilecast::runtime
