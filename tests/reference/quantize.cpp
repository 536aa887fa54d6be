#include "tests/reference/quantize.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "tests/reference/hadamard.h"
#include "tests/reference/scale_layouts.h"
#include "tests/reference/stochastic.h"

namespace tilecast::reference {
namespace {

tilecast_scale_layout layout_of(const Scheme& scheme) {
  return scheme.is_per_tensor() ? TILECAST_SCALES_ROW_MAJOR : scheme.layout;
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

float block_amax(const Matrix& input, Block block, int64_t i, int64_t k, bool keeps_nan) {
  float result = 0;
  for_each_in_block(input, block, i, k, [&](int64_t row, int64_t column) {
    const float magnitude = std::fabs(input.value(row, column));
    if (magnitude > result || (keeps_nan && std::isnan(magnitude))) result = magnitude;
  });
  return result;
}

Scaling integer_block_scaling(const Matrix& input, Block block, int64_t i, int64_t k,
                              const Scheme& scheme) {
  float low = 0;
  float high = 0;
  for_each_in_block(input, block, i, k, [&](int64_t row, int64_t column) {
    const float value = input.value(row, column);
    if (value < low) low = value;
    if (value > high || std::isnan(value)) high = value;
  });
  return integer_scaling(low, high, scheme);
}

/// The elements that one entry of the scale grid stands for.
Block cell_of(const Scheme& scheme, int64_t rows, int64_t width) {
  return scheme.is_nvfp4() ? Block{1, 16} : block_of(scheme, rows, width);
}

/// The data, and the scales as a grid.
Quantized blank_rows(int64_t rows, int64_t width, const Scheme& scheme) {
  const Block cell = cell_of(scheme, rows, width);
  const auto grid = [&](tilecast_dtype dtype) {
    return Matrix::zeros(dtype, divide_up(rows, cell.rows), divide_up(width, cell.width));
  };
  return {Matrix::zeros(scheme.dtype, rows, width), grid(scale_dtype(scheme)),
          scheme.has_zero_points() ? grid(TILECAST_DTYPE_UINT8) : Matrix{}};
}

Quantized quantize_rows(const Matrix& input, tilecast_dtype input_dtype, const Scheme& scheme,
                        const RandomBits& random) {
  const Block block = block_of(scheme, input.rows, input.width);
  const Block cell = cell_of(scheme, input.rows, input.width);
  Quantized result = blank_rows(input.rows, input.width, scheme);
  for (int64_t i = 0; i < result.scale_inv.rows; ++i) {
    for (int64_t k = 0; k < result.scale_inv.width; ++k) {
      const float peak =
          block_amax(input, block, i * cell.rows / block.rows, k, scheme.scale_carries_nan());
      const Scaling scaling = scheme.is_int4() ? integer_block_scaling(input, block, i, k, scheme)
                                               : scaling_of(peak, input_dtype, scheme);
      result.scale_inv.code(i, k) = scaling.code;
      if (scheme.has_zero_points()) result.zero_point.code(i, k) = scaling.zero_point;
      for_each_in_block(input, cell, i, k, [&](int64_t row, int64_t column) {
        const float scaled = scaling.apply(input.value(row, column));
        result.data.code(row, column) = scheme.stochastic
                                            ? round_stochastically(scaled, random.at(row, column))
                                            : encode(scheme.dtype, scaled);
      });
    }
  }
  return result;
}

Quantized store(Quantized rows, const Scheme& scheme, bool columnwise) {
  const bool untransposed = columnwise && scheme.columnwise == Columnwise::untransposed;
  return {untransposed ? rows.data.transposed() : std::move(rows.data),
          store_scales(rows.scale_inv, layout_of(scheme), untransposed),
          std::move(rows.zero_point)};
}

/// The scheme under which the rows of the transposed matrix are the columnwise direction.
Scheme for_columns(Scheme scheme) {
  if (scheme.columnwise_global_amax) scheme.global_amax = scheme.columnwise_global_amax;
  return scheme;
}

/// The product, or the largest value of `dtype` if only the code's rounding has taken it past that.
float product_for(tilecast_dtype dtype, float code, float factor, const Scheme& scheme) {
  const float product = code * factor;
  const double range_end = std::ldexp(2.0, std::ilogb(largest(dtype)));
  const double reach =
      range_end * (scheme.dtype == TILECAST_DTYPE_E5M2 || scheme.is_int4() ? 8.0 / 7 : 16.0 / 15);
  const bool within = std::fabs(double{code} * factor) < reach;
  return within ? std::clamp(product, -largest(dtype), largest(dtype)) : product;
}

Matrix dequantize_rows(const Matrix& data, const Quantized& stored, const Scheme& scheme,
                       tilecast_dtype dtype, bool untransposed) {
  const Block cell = cell_of(scheme, data.rows, data.width);
  const Matrix grid =
      load_scales(stored.scale_inv, layout_of(scheme), divide_up(data.rows, cell.rows),
                  divide_up(data.width, cell.width), untransposed);
  Matrix output = Matrix::zeros(dtype, data.rows, data.width);
  for (int64_t i = 0; i < grid.rows; ++i) {
    for (int64_t k = 0; k < grid.width; ++k) {
      const float factor = dequantizing_factor(grid.value(i, k), scheme);
      const auto zero =
          static_cast<float>(scheme.has_zero_points() ? stored.zero_point.code(i, k) : 0);
      for_each_in_block(data, cell, i, k, [&](int64_t row, int64_t column) {
        output.set(row, column, product_for(dtype, data.value(row, column) - zero, factor, scheme));
      });
    }
  }
  return output;
}

}  // namespace

Block block_of(const Scheme& scheme, int64_t rows, int64_t width) {
  switch (scheme.recipe) {
    case TILECAST_RECIPE_PER_TENSOR:
      return {std::max<int64_t>(rows, 1), std::max<int64_t>(width, 1)};
    case TILECAST_RECIPE_PER_GROUP:
    case TILECAST_RECIPE_INT4:
      return {1, std::clamp<int64_t>(width, 1, scheme.group_size)};
    case TILECAST_RECIPE_PER_ROW:
      return {1, std::max<int64_t>(width, 1)};
    case TILECAST_RECIPE_BLOCK_1X128:
      return {1, 128};
    case TILECAST_RECIPE_BLOCK_128X128:
      return {128, 128};
    case TILECAST_RECIPE_MXFP8:
    case TILECAST_RECIPE_MXFP4:
    case TILECAST_RECIPE_MXFP6:
      return {1, 32};
    case TILECAST_RECIPE_NVFP4:
      return {scheme.nvfp4_2d ? 16 : 1, 16};
  }
  throw std::invalid_argument("the reference does not know this recipe");
}

float amax(const Matrix& input) {
  return block_amax(input, {input.rows, input.width}, 0, 0, false);
}

Result quantize_fully(const Matrix& values, tilecast_dtype input_dtype, const Scheme& scheme,
                      int64_t member) {
  const Matrix plain = values.rounded_to(scheme.is_per_tensor() ? values.dtype : input_dtype);
  const Matrix mixed =
      scheme.hadamard ? hadamard(plain, scheme.hadamard_signs, input_dtype) : Matrix{};
  Result result;
  result.amax = amax(plain);
  result.columnwise_amax = scheme.hadamard ? amax(mixed) : result.amax;

  Scheme scaled = scheme;
  if (scheme.current_scaling) {
    scaled.global_amax = result.amax;
    scaled.columnwise_global_amax = result.columnwise_amax;
  }
  const RandomState state = scheme.random_state.value_or(RandomState{});
  if (scheme.rowwise) {
    result.rowwise =
        store(quantize_rows(plain, input_dtype, scaled, {state, member, false}), scheme, false);
  }
  if (scheme.has_columnwise()) {
    const Matrix columns = (scheme.hadamard ? mixed : plain).transposed();
    result.columnwise =
        store(quantize_rows(columns, input_dtype, for_columns(scaled), {state, member, true}),
              scheme, true);
  }
  return result;
}

Quantized quantize(const Matrix& input, const Scheme& scheme) {
  Result result = quantize_fully(input, input.dtype, scheme);
  return std::move(scheme.rowwise ? result.rowwise : result.columnwise);
}

Result blank_result(int64_t rows, int64_t width, const Scheme& scheme) {
  Result result;
  if (scheme.rowwise) result.rowwise = store(blank_rows(rows, width, scheme), scheme, false);
  if (scheme.has_columnwise()) {
    result.columnwise = store(blank_rows(width, rows, scheme), scheme, true);
  }
  return result;
}

Matrix dequantize(const Quantized& input, const Scheme& scheme, tilecast_dtype dtype) {
  if (scheme.rowwise) return dequantize_rows(input.data, input, scheme, dtype, false);
  const bool untransposed = scheme.columnwise == Columnwise::untransposed;
  return dequantize_rows(untransposed ? input.data.transposed() : input.data, input,
                         for_columns(scheme), dtype, untransposed)
      .transposed();
}

}  // namespace tilecast::reference
