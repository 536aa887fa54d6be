// Element formats, as numbers and as codes (the bits of one element).
#pragma once

#include <cstdint>

#include "tilecast/tensor.h"

namespace tilecast::reference {

int element_bytes(tilecast_dtype dtype);

bool is_fp8(tilecast_dtype dtype);

/// The largest finite value.
float largest(tilecast_dtype dtype);

/// Widens exactly.
float decode(tilecast_dtype dtype, uint32_t code);

/// Rounds to nearest, ties to even. FP8 saturates; FP16 and BF16 overflow to infinity.
uint32_t encode(tilecast_dtype dtype, float value);

}  // namespace tilecast::reference
