// Per-row FP8 whose scales are stored in the input's own type.
#pragma once

#include "tilecast/tilecast.hpp"
#include "tools/cli/host_matrix.h"

namespace tilecast::cli {

/// The per-row recipe, but each scale is rounded to the matrix's dtype before it is used. The views
/// are the values, the codes, the scales in FP32, and the same scales in that dtype.
Program rounded_rows_program(const MatrixShape& shape);

}  // namespace tilecast::cli
