// Moves scales between their grid (one for each block) and the form in which they are stored.
#pragma once

#include "tests/reference/matrix.h"

namespace tilecast::reference {

/// The stored form, with zeroed padding. `untransposed` says that the grid is that of the
/// transposed matrix, while the data is not.
Matrix store_scales(const Matrix& grid, tilecast_scale_layout layout, bool untransposed = false);

/// The [rows, width] grid that `stored` stands for. A packed one comes as FP32.
Matrix load_scales(const Matrix& stored, tilecast_scale_layout layout, int64_t rows, int64_t width,
                   bool untransposed = false);

}  // namespace tilecast::reference
