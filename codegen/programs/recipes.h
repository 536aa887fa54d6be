// The arithmetic of the scaling recipes, as docs/formats.md states it.
#pragma once

#include "codegen/programs/builder.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

struct Scaled {
  Tile codes;
  Tile scale_inv;
  Tile magnitudes;       ///< Has the amax of the input, and may be smaller.
  Tile zero_point = {};  ///< Only with UINT4 codes.
};

/// The scale that maps `amax` to the largest value of the spec's output; `limit` if that overflows.
Tile scale_for(Tile amax, float limit, const KernelSpec& spec);

/// The per-tensor scale that current scaling derives from the amax.
Tile scale_from_amax(Program& p, const KernelSpec& spec);

/// Quantizes `x` by the spec's recipe.
Scaled quantize_tile(Tile x, const KernelSpec& spec, Direction direction);

/// The values of `codes`, from which any zero point has been subtracted.
Tile dequantize_tile(Tile codes, Tile scale_inv, const KernelSpec& spec);

/// What narrows to the E8M0 of `scale_inv` if that is a power of two, and otherwise to NaN.
Tile exact_in_e8m0(Tile scale_inv);

}  // namespace tilecast::codegen
