#include "tests/reference/scale_layouts.h"

#include <stdexcept>

namespace tilecast::reference {
namespace {

Matrix zeroed_storage(tilecast_scale_layout layout, int64_t rows, int64_t width) {
  switch (layout) {
    case TILECAST_SCALES_ROW_MAJOR:
      return Matrix::zeros(TILECAST_DTYPE_FP32, rows, width);
    case TILECAST_SCALES_COLUMN_MAJOR:
      return Matrix::zeros(TILECAST_DTYPE_FP32, width, round_up(rows, 4));
    case TILECAST_SCALES_PACKED_UE8M0:
      return Matrix::zeros(TILECAST_DTYPE_INT32, divide_up(width, 4), round_up(rows, 4));
    case TILECAST_SCALES_PADDED:
      return Matrix::zeros(TILECAST_DTYPE_FP32, rows, round_up(width, 4));
  }
  throw std::invalid_argument("the reference does not know this scale layout");
}

}  // namespace

Matrix store_scales(const Matrix& grid, tilecast_scale_layout layout) {
  Matrix stored = zeroed_storage(layout, grid.rows, grid.width);
  for (int64_t i = 0; i < grid.rows; ++i) {
    for (int64_t k = 0; k < grid.width; ++k) {
      const uint32_t bits = grid.code(i, k);
      if (layout == TILECAST_SCALES_PACKED_UE8M0) {
        stored.code(k / 4, i) |= (bits >> 23) << (8 * (k % 4));
      } else if (layout == TILECAST_SCALES_COLUMN_MAJOR) {
        stored.code(k, i) = bits;
      } else {
        stored.code(i, k) = bits;
      }
    }
  }
  return stored;
}

Matrix load_scales(const Matrix& stored, tilecast_scale_layout layout, int64_t rows,
                   int64_t width) {
  Matrix grid = Matrix::zeros(TILECAST_DTYPE_FP32, rows, width);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t k = 0; k < width; ++k) {
      if (layout == TILECAST_SCALES_PACKED_UE8M0) {
        const uint32_t byte = (stored.code(k / 4, i) >> (8 * (k % 4))) & 0xFF;
        grid.set(i, k, decode(TILECAST_DTYPE_E8M0, byte));
      } else if (layout == TILECAST_SCALES_COLUMN_MAJOR) {
        grid.code(i, k) = stored.code(k, i);
      } else {
        grid.code(i, k) = stored.code(i, k);
      }
    }
  }
  return grid;
}

}  // namespace tilecast::reference
