// Copying a matrix into one with other rows.
#pragma once

#include "bindings/nvte/abi.h"
#include "bindings/nvte/native.h"

namespace tilecast::nvte {

/// Row r of `to` is row r / `times` of `from`, in its own dtype, or zeros if there is none.
void copy_rows(const Matrix& from, const Matrix& to, std::int64_t times, cudaStream_t stream);

}  // namespace tilecast::nvte
