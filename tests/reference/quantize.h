// The oracle: every recipe in plain scalar FP32. It must share no code with the generator.
#pragma once

#include "tests/reference/matrix.h"
#include "tests/reference/scaling.h"

namespace tilecast::reference {

/// The extent of the elements that share a scale.
struct Block {
  int64_t rows;
  int64_t width;
};

/// One direction, as it is stored.
struct Quantized {
  Matrix data;
  Matrix scale_inv;
  /// Has elements only with UINT4 codes.
  Matrix zero_point = {};
};

/// All that a quantization gives. A direction that the scheme lacks has no elements.
struct Result {
  Quantized rowwise;
  Quantized columnwise;
  /// Of the values that each direction quantizes, or would.
  float amax = 0;
  float columnwise_amax = 0;
};

/// For a [rows, width] tensor, whose edges may cut blocks short.
Block block_of(const Scheme& scheme, int64_t rows, int64_t width);

/// The largest magnitude, NaNs apart.
float amax(const Matrix& input);

/// `values` is an input of `input_dtype`, or what fusions made of one, in FP32 and not yet rounded.
/// `member` selects the random bits.
Result quantize_fully(const Matrix& values, tilecast_dtype input_dtype, const Scheme& scheme,
                      int64_t member = 0);

/// The direction that dequantize() reads: rowwise if the scheme has that, else columnwise.
Quantized quantize(const Matrix& input, const Scheme& scheme);

/// Zeros, in the dtypes and shapes of the result for a [rows, width] input.
Result blank_result(int64_t rows, int64_t width, const Scheme& scheme);

/// NVFP4 takes the scheme's global amaxes as they are, with current scaling too.
Matrix dequantize(const Quantized& input, const Scheme& scheme, tilecast_dtype dtype);

}  // namespace tilecast::reference
