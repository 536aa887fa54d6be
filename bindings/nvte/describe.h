// From a quantized tensor of the ABI to the native one that has the same bytes.
#pragma once

#include "bindings/nvte/argument.h"
#include "bindings/nvte/settings.h"
#include "tilecast/tilecast.hpp"

namespace tilecast::nvte {

inline const std::int64_t fp8_block = recipe_info(TILECAST_RECIPE_BLOCK_1X128).block_columns;
inline const std::int64_t mx_block = recipe_info(TILECAST_RECIPE_MXFP8).block_columns;
inline const std::int64_t nvfp4_block = recipe_info(TILECAST_RECIPE_NVFP4).block_columns;

/// The blocks of `matrix`, where each has `length` elements of a row.
inline Extents row_blocks(Extents matrix, std::int64_t length) {
  return {matrix.rows, ceil_div(matrix.width, length)};
}
inline Extents column_blocks(Extents matrix, std::int64_t length) {
  return {ceil_div(matrix.rows, length), matrix.width};
}
inline Extents square_blocks(Extents matrix) {
  return column_blocks(row_blocks(matrix, fp8_block), fp8_block);
}

/// The slot as the swizzled form of `grid`, in whatever shape and one-byte dtype it is declared.
Matrix swizzled_scales(NamedSlot slot, Extents grid, tilecast_dtype dtype);

inline tilecast_scale_layout byte_scale_layout(Argument tensor) {
  return tensor->swizzled ? TILECAST_SCALES_SWIZZLED_128X4 : TILECAST_SCALES_ROW_MAJOR;
}

/// Refuses any dtype of NVFP4's scales but E4M3.
void check_nvfp4_scales(NamedSlot scales);
void check_scale_dtype(NVTEDType scale_dtype);

/// Refuses NVFP4 whose amax is not one number that stands for 6 * 448.
void check_one_global_scale(Argument tensor);

/// The scales of an NVFP4 matrix that is stored as `stored`.
Matrix nvfp4_scales(Argument tensor, NVTETensorParam param, Extents stored);

/// Both directions, where set, each with its own amax.
Description describe_nvfp4(Argument tensor, Extents size);

/// Refuses the options that do not go with an output in `mode`.
void check_settings(const Settings& settings, NVTEScalingMode mode);

/// Refuses scales on a tensor that is not quantized.
void check_unscaled(Argument tensor);

/// Where `values`, or a fusion's result of that dtype and size, is quantized to.
Description describe_output(Argument output, const Matrix& values, const Settings& settings);

/// The same as a native tensor. Gated activations leave the amax of MXFP8 alone.
inline Staged stage_output(Argument output, const Matrix& values, const Settings& settings,
                           bool gated) {
  return output.stage(Role::quantized,
                      {values.size.rows, values.size.width, values.dtype, settings.four_over_six,
                       settings.nvfp4_2d, settings.stochastic, gated},
                      [&] {
                        Description described = describe_output(output, values, settings);
                        if (gated && described.recipe == TILECAST_RECIPE_MXFP8)
                          described[TILECAST_SLOT_AMAX] = {};
                        return described;
                      });
}

/// All of an output that decides a workspace. A query may declare its scales in any shape.
Description describe_planned(Argument output, Extents size);

/// Whether 1x128 scales lack the padding that the native layout has. The description then
/// gives them as they are, and only quantize_unpadded() can take it.
bool lacks_padding(const Description& output);

/// What is dequantized into a matrix of `size`.
Description describe_input(Argument input, Extents size);

}  // namespace tilecast::nvte
