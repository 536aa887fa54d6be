// Reductions and broadcasts. Over a register digit they are local, over a lane digit a shuffle,
// and over a warp digit they go through shared memory.
#pragma once

#include "codegen/passes/distribute/position.h"

namespace tilecast::tile {

/// For each register of `fine`, the register of `coarse` whose block it lies in.
std::vector<std::size_t> enclosing_registers(Value fine, Value coarse);

Value combine(ThreadBuilder& b, Combiner combiner, Value first, Value second);

/// This thread's part of the reduction of `input` to `result`.
Registers reduce_registers(ThreadBuilder& b, const Position& position, Combiner combiner,
                           Value input, const Registers& elements, Value result);

/// Combines the parts of all the threads, and gives each of them the whole.
Registers reduce_threads(ThreadBuilder& b, const Position& position, Combiner combiner, Value input,
                         Registers parts, Value result);

/// The largest magnitude in all the tiles of a thread block.
Value block_absmax(ThreadBuilder& b, const Position& position, Value input,
                   const Registers& elements);

/// What a reduction of no elements gives.
float identity_of(Combiner combiner);

}  // namespace tilecast::tile
