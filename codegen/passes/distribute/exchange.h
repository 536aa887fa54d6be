// Operations that pass whole tiles between registers and threads.
#pragma once

#include "codegen/passes/distribute/position.h"

namespace tilecast::tile {

/// The axis that is contiguous in shared memory while `input` is passed through it.
int staging_axis(Value input);

Registers relayout(ThreadBuilder& b, const Position& position, Value input,
                   const Registers& elements, Value result);

/// Butterflies over register digits are local, and over lane digits a shuffle.
Registers hadamard(ThreadBuilder& b, const Position& position, Value tile, Registers elements,
                   Value signs);

/// Gives each element that of the column `distance` away. The layout has a digit of that stride.
Registers swap_columns(ThreadBuilder& b, const Position& position, Value tile,
                       const Registers& elements, std::int64_t distance);

/// Each lane holds one entry of the table, and the others fetch it by a shuffle.
Registers look_up(ThreadBuilder& b, const Position& position, const Registers& indices,
                  llvm::ArrayRef<float> table);

}  // namespace tilecast::tile
