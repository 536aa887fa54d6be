// From a block's amax to its scale, for each recipe.
#pragma once

#include "tests/reference/scheme.h"

namespace tilecast::reference {

/// How the elements of one block are brought into the output's range.
struct Scaling {
  /// The stored scale, in scale_dtype().
  uint32_t code;
  float multiplier = 1;
  float divisor = 1;
  bool clamps = false;
  float low = 0;
  float high = 0;
  bool hides_nan = false;
  uint32_t zero_point = 0;

  float apply(float x) const;
};

tilecast_dtype scale_dtype(const Scheme& scheme);

/// For a block of `input_dtype` whose largest magnitude is `amax`, or NaN if its scale carries one.
Scaling scaling_of(float amax, tilecast_dtype input_dtype, const Scheme& scheme);

/// For a group of INT4 whose values lie from `low` to `high`, which include 0, or are NaN.
Scaling integer_scaling(float low, float high, const Scheme& scheme);

/// What dequantizing multiplies by, given a stored scale.
float dequantizing_factor(float stored, const Scheme& scheme);

/// The same for the scale of a block whose largest magnitude is `amax`.
float inverse_scale(float amax, tilecast_dtype input_dtype, const Scheme& scheme);

/// The scale that per-tensor current scaling derives from `amax`.
float current_scale(float amax, const Scheme& scheme);

/// The least E8M0 code whose value is at least `magnitude`, or else the largest.
uint32_t round_up_to_e8m0(float magnitude);

}  // namespace tilecast::reference
