#include "tests/reference/quantize.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <stdexcept>

#include "tests/reference/scale_layouts.h"

namespace tilecast::reference {
namespace {

constexpr uint32_t mantissa_mask = 0x007FFFFF;

/// How the elements of one block are brought into the output's range.
struct Scaling {
  float scale_inv;
  float multiplier = 1;
  float divisor = 1;
  bool clamps = false;
  float low = 0;
  float high = 0;

  float apply(float x) const {
    const float scaled = x * multiplier / divisor;  // One of the two is 1.
    if (!clamps) return scaled;
    // `<=` settles a tie of zeros as IEEE 754's maximum does: +0 wins.
    if (std::isnan(scaled) || (std::signbit(scaled) && scaled <= low)) return low;
    return std::min(scaled, high);
  }
};

bool wants_power_of_two(const Scheme& scheme) {
  return scheme.power_of_two || (scheme.recipe != TILECAST_RECIPE_PER_TENSOR &&
                                 scheme.layout == TILECAST_SCALES_PACKED_UE8M0);
}

float round_down_to_power_of_two(float value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & ~mantissa_mask);
}

float round_up_to_power_of_two(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t field = (bits >> 23) + ((bits & mantissa_mask) == 0 ? 0 : 1);
  return std::bit_cast<float>(std::clamp(field, 1U, 254U) << 23);
}

float scale_from_amax(float amax, float on_overflow, const Scheme& scheme) {
  if (amax < scheme.amax_epsilon) amax = scheme.amax_epsilon;
  if (amax == 0 || !std::isfinite(amax)) return 1;
  float scale = largest(scheme.dtype) / amax;
  if (std::isinf(scale)) scale = on_overflow;
  return wants_power_of_two(scheme) ? round_down_to_power_of_two(scale) : scale;
}

Scaling multiply_by(float scale) { return {.scale_inv = 1 / scale, .multiplier = scale}; }

Scaling group_scaling(float amax, const Scheme& scheme) {
  const float high = std::isinf(scheme.fp8_max) ? largest(scheme.dtype) : scheme.fp8_max;
  const float low = std::isinf(scheme.fp8_min) ? -high : scheme.fp8_min;
  float scale_inv = std::max(amax, scheme.group_eps) / high;
  if (wants_power_of_two(scheme)) scale_inv = round_up_to_power_of_two(scale_inv);
  const float divisor = scale_inv == 0 ? std::numeric_limits<float>::denorm_min() : scale_inv;
  return {.scale_inv = scale_inv, .divisor = divisor, .clamps = true, .low = low, .high = high};
}

Scaling scaling_of(float amax, tilecast_dtype input_dtype, const Scheme& scheme) {
  switch (scheme.recipe) {
    case TILECAST_RECIPE_PER_TENSOR:
      if (!is_fp8(scheme.dtype)) return multiply_by(1);
      return multiply_by(scheme.current_scaling ? current_scale(amax, scheme)
                                                : scheme.scale.value_or(1));
    case TILECAST_RECIPE_PER_GROUP:
    case TILECAST_RECIPE_PER_ROW:
      return group_scaling(amax, scheme);
    case TILECAST_RECIPE_BLOCK_1X128:
    case TILECAST_RECIPE_BLOCK_128X128:
      return multiply_by(scale_from_amax(amax, largest(input_dtype), scheme));
  }
  throw std::invalid_argument("the reference does not know this recipe");
}

tilecast_scale_layout layout_of(const Scheme& scheme) {
  return scheme.recipe == TILECAST_RECIPE_PER_TENSOR ? TILECAST_SCALES_ROW_MAJOR : scheme.layout;
}

/// Calls `visit(row, column)` for the elements of block (i, k) that exist.
template <typename Visitor>
void for_each_in_block(const Matrix& matrix, Block block, int64_t i, int64_t k, Visitor visit) {
  const int64_t row_end = std::min((i + 1) * block.rows, matrix.rows);
  const int64_t column_end = std::min((k + 1) * block.width, matrix.width);
  for (int64_t row = i * block.rows; row < row_end; ++row) {
    for (int64_t column = k * block.width; column < column_end; ++column) visit(row, column);
  }
}

float block_amax(const Matrix& input, Block block, int64_t i, int64_t k) {
  float result = 0;
  for_each_in_block(input, block, i, k, [&](int64_t row, int64_t column) {
    const float magnitude = std::fabs(input.value(row, column));
    if (magnitude > result) result = magnitude;
  });
  return result;
}

}  // namespace

Block block_of(const Scheme& scheme, int64_t rows, int64_t width) {
  switch (scheme.recipe) {
    case TILECAST_RECIPE_PER_TENSOR:
      return {std::max<int64_t>(rows, 1), std::max<int64_t>(width, 1)};
    case TILECAST_RECIPE_PER_GROUP:
      return {1, std::clamp<int64_t>(width, 1, scheme.group_size)};
    case TILECAST_RECIPE_PER_ROW:
      return {1, std::max<int64_t>(width, 1)};
    case TILECAST_RECIPE_BLOCK_1X128:
      return {1, 128};
    case TILECAST_RECIPE_BLOCK_128X128:
      return {128, 128};
  }
  throw std::invalid_argument("the reference does not know this recipe");
}

float amax(const Matrix& input) { return block_amax(input, {input.rows, input.width}, 0, 0); }

float current_scale(float amax, const Scheme& scheme) {
  return scale_from_amax(amax, largest(TILECAST_DTYPE_FP32), scheme);
}

float inverse_scale(float amax, tilecast_dtype input_dtype, const Scheme& scheme) {
  return scaling_of(amax, input_dtype, scheme).scale_inv;
}

Quantized quantize(const Matrix& input, const Scheme& scheme) {
  const Block block = block_of(scheme, input.rows, input.width);
  Matrix data = Matrix::zeros(scheme.dtype, input.rows, input.width);
  Matrix grid = Matrix::zeros(TILECAST_DTYPE_FP32, divide_up(input.rows, block.rows),
                              divide_up(input.width, block.width));
  for (int64_t i = 0; i < grid.rows; ++i) {
    for (int64_t k = 0; k < grid.width; ++k) {
      const Scaling scaling = scaling_of(block_amax(input, block, i, k), input.dtype, scheme);
      grid.set(i, k, scaling.scale_inv);
      for_each_in_block(input, block, i, k, [&](int64_t row, int64_t column) {
        data.set(row, column, scaling.apply(input.value(row, column)));
      });
    }
  }
  return {std::move(data), store_scales(grid, layout_of(scheme))};
}

Matrix dequantize(const Quantized& input, const Scheme& scheme, tilecast_dtype dtype) {
  const Matrix& data = input.data;
  const Block block = block_of(scheme, data.rows, data.width);
  const Matrix grid =
      load_scales(input.scale_inv, layout_of(scheme), divide_up(data.rows, block.rows),
                  divide_up(data.width, block.width));
  Matrix output = Matrix::zeros(dtype, data.rows, data.width);
  for (int64_t i = 0; i < grid.rows; ++i) {
    for (int64_t k = 0; k < grid.width; ++k) {
      const float scale_inv = grid.value(i, k);
      for_each_in_block(data, block, i, k, [&](int64_t row, int64_t column) {
        output.set(row, column, data.value(row, column) * scale_inv);
      });
    }
  }
  return output;
}

}  // namespace tilecast::reference
