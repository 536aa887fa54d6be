// Bit-exact comparison, and names for what failure messages show.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "tests/reference/matrix.h"

namespace tilecast::test {

using reference::Matrix;

// The names are those of kernel specs.
std::string_view name_of(tilecast_dtype dtype);
std::string_view name_of(tilecast_recipe recipe);
std::string_view name_of(tilecast_scale_layout layout);

/// Equal codes, except that in FP32, FP16 and BF16 any NaN equals any other. A failure shows the
/// first difference, with the element of `source` that it came from.
testing::AssertionResult same_codes(const Matrix& actual, const Matrix& expected,
                                    const Matrix* source = nullptr);

}  // namespace tilecast::test
