#pragma once

#include "tests/reference/matrix.h"

namespace tilecast::reference {

/// The 16-point transform down the columns, rounded to `dtype`, and not transposed. Bit k of
/// `signs` negates input k.
Matrix hadamard(const Matrix& input, uint16_t signs, tilecast_dtype dtype);

}  // namespace tilecast::reference
