// What happens to the input before it is quantized, as docs/fusions.md states it.
#pragma once

#include "codegen/programs/builder.h"

namespace tilecast::codegen {

/// Loads the input and applies the spec's prologue, with its stores. The result is in f32.
Tile fused_input(Program& p, const KernelSpec& spec);

}  // namespace tilecast::codegen
