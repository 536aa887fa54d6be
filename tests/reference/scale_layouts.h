// Moves scales between their grid (FP32, one for each block) and the form in which they are stored.
#pragma once

#include "tests/reference/matrix.h"

namespace tilecast::reference {

/// The stored form, with zeroed padding.
Matrix store_scales(const Matrix& grid, tilecast_scale_layout layout);

/// The [rows, width] grid that `stored` stands for.
Matrix load_scales(const Matrix& stored, tilecast_scale_layout layout, int64_t rows, int64_t width);

}  // namespace tilecast::reference
