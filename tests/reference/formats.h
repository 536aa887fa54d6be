// Element formats, as numbers and as codes (the bits of one element).
#pragma once

#include <cstdint>
#include <limits>

#include "tilecast/tensor.h"

namespace tilecast::reference {

inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// Whether two elements share a byte.
bool is_paired(tilecast_dtype dtype);

/// For 4-bit dtypes, those of a pair.
int element_bytes(tilecast_dtype dtype);

/// The bytes of `count` adjacent elements.
int64_t bytes_of(tilecast_dtype dtype, int64_t count);

bool is_integer(tilecast_dtype dtype);

/// FP32, FP16 or BF16.
bool is_wide(tilecast_dtype dtype);

bool is_fp8(tilecast_dtype dtype);

/// The largest finite value.
float largest(tilecast_dtype dtype);

/// Widens exactly.
float decode(tilecast_dtype dtype, uint32_t code);

/// Rounds to nearest, ties to even. Codes saturate; FP16 and BF16 overflow to infinity.
uint32_t encode(tilecast_dtype dtype, float value);

}  // namespace tilecast::reference
