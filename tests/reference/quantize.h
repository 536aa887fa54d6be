// The oracle: every recipe in plain scalar FP32. It must share no code with the generator.
#pragma once

#include <limits>
#include <optional>

#include "tests/reference/matrix.h"

namespace tilecast::reference {

/// All that decides the result of a quantization, with the library's defaults.
struct Scheme {
  tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR;
  tilecast_dtype dtype = TILECAST_DTYPE_E4M3;
  tilecast_scale_layout layout = TILECAST_SCALES_ROW_MAJOR;
  int64_t group_size = 128;
  bool power_of_two = false;
  bool current_scaling = false;
  /// The scale that per-tensor scaling is given.
  std::optional<float> scale = std::nullopt;
  float amax_epsilon = 0;
  float group_eps = 1e-10F;
  float fp8_min = -std::numeric_limits<float>::infinity();
  float fp8_max = std::numeric_limits<float>::infinity();
};

/// The extent of the elements that share a scale.
struct Block {
  int64_t rows;
  int64_t width;
};

struct Quantized {
  Matrix data;
  /// As stored: in the scheme's layout.
  Matrix scale_inv;
};

/// For a [rows, width] tensor, whose edges may cut blocks short.
Block block_of(const Scheme& scheme, int64_t rows, int64_t width);

/// The largest magnitude, NaNs apart.
float amax(const Matrix& input);

/// The scale that current scaling derives from `amax`.
float current_scale(float amax, const Scheme& scheme);

/// The inverse scale of a block of `input_dtype` whose largest magnitude is `amax`.
float inverse_scale(float amax, tilecast_dtype input_dtype, const Scheme& scheme);

Quantized quantize(const Matrix& input, const Scheme& scheme);

Matrix dequantize(const Quantized& input, const Scheme& scheme, tilecast_dtype dtype);

}  // namespace tilecast::reference
