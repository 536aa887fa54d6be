#include "tests/reference/scale_layouts.h"

#include <stdexcept>

namespace tilecast::reference {
namespace {

Matrix zeroed_storage(const Matrix& grid, tilecast_scale_layout layout) {
  const auto& [dtype, rows, width, codes] = grid;
  switch (layout) {
    case TILECAST_SCALES_ROW_MAJOR:
      return Matrix::zeros(dtype, rows, width);
    case TILECAST_SCALES_COLUMN_MAJOR:
      return Matrix::zeros(dtype, width, round_up(rows, 4));
    case TILECAST_SCALES_PACKED_UE8M0:
      return Matrix::zeros(TILECAST_DTYPE_INT32, divide_up(width, 4), round_up(rows, 4));
    case TILECAST_SCALES_PADDED:
      return Matrix::zeros(dtype, round_up(rows, dtype == TILECAST_DTYPE_FP32 ? 1 : 128),
                           round_up(width, 4));
    case TILECAST_SCALES_SWIZZLED_128X4:
      return Matrix::zeros(dtype, round_up(rows, 128), round_up(width, 4));
    case TILECAST_SCALES_SWIZZLED_8X4:
      return Matrix::zeros(dtype, round_up(rows, 8), round_up(width, 4));
  }
  throw std::invalid_argument("the reference does not know this scale layout");
}

/// Which element of `stored` holds entry (i, k) of the grid.
int64_t index_in(const Matrix& stored, tilecast_scale_layout layout, int64_t i, int64_t k) {
  switch (layout) {
    case TILECAST_SCALES_COLUMN_MAJOR:
      return k * stored.width + i;
    case TILECAST_SCALES_PACKED_UE8M0:
      return k / 4 * stored.width + i;
    case TILECAST_SCALES_SWIZZLED_128X4:
      return (i / 128 * (stored.width / 4) + k / 4) * 512 + i % 32 * 16 + i % 128 / 32 * 4 + k % 4;
    case TILECAST_SCALES_SWIZZLED_8X4:
      return (i / 8 * (stored.width / 4) + k / 4) * 32 + i % 8 * 4 + k % 4;
    default:
      return i * stored.width + k;
  }
}

bool follows_the_data(tilecast_scale_layout layout) {
  return layout == TILECAST_SCALES_ROW_MAJOR || layout == TILECAST_SCALES_PADDED;
}

}  // namespace

Matrix store_scales(const Matrix& grid, tilecast_scale_layout layout, bool untransposed) {
  Matrix stored = zeroed_storage(grid, layout);
  for (int64_t i = 0; i < grid.rows; ++i) {
    for (int64_t k = 0; k < grid.width; ++k) {
      uint32_t bits = grid.code(i, k);
      if (layout == TILECAST_SCALES_PACKED_UE8M0) {
        bits = (grid.dtype == TILECAST_DTYPE_FP32 ? bits >> 23 & 0xFF : bits) << (8 * (k % 4));
      }
      stored.codes[index_in(stored, layout, i, k)] |= bits;
    }
  }
  return untransposed && follows_the_data(layout) ? stored.transposed() : stored;
}

Matrix load_scales(const Matrix& stored, tilecast_scale_layout layout, int64_t rows, int64_t width,
                   bool untransposed) {
  if (untransposed && follows_the_data(layout)) {
    return load_scales(stored.transposed(), layout, rows, width);
  }
  const bool packed = layout == TILECAST_SCALES_PACKED_UE8M0;
  Matrix grid = Matrix::zeros(packed ? TILECAST_DTYPE_FP32 : stored.dtype, rows, width);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t k = 0; k < width; ++k) {
      const uint32_t bits = stored.codes[index_in(stored, layout, i, k)];
      if (packed) {
        grid.set(i, k, decode(TILECAST_DTYPE_E8M0, bits >> (8 * (k % 4)) & 0xFF));
      } else {
        grid.code(i, k) = bits;
      }
    }
  }
  return grid;
}

}  // namespace tilecast::reference
