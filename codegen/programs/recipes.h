// The arithmetic of the scaling recipes, as docs/numerics.md states it.
#pragma once

#include "codegen/programs/builder.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

struct Scaled {
  Tile values;  ///< In f32, ready for the cast.
  Tile scale_inv;
};

/// The scale that maps `amax` to the largest value of the spec's output, and is at most `limit`.
Tile scale_for(Tile amax, Tile epsilon, float limit, const KernelSpec& spec);

/// Scales each block of `x` by a recipe other than Recipe::tensor.
Scaled scale_blocks(Tile x, Tile amax, const KernelSpec& spec);

float largest_value(Format format);

}  // namespace tilecast::codegen
