// Random numbers that depend on an element's place, and not on which thread holds it.
#pragma once

#include "codegen/passes/distribute/position.h"

namespace tilecast::tile {

/// `state` is the address of the seed and offset, or null for zeros.
Registers random_numbers(ThreadBuilder& b, const Position& position, RandomOp op, Value state);

}  // namespace tilecast::tile
