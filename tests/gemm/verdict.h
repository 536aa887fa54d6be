// Whether an output is what rounding or quantizing makes of a result within the reference's bounds.
#pragma once

#include <gtest/gtest.h>

#include "tests/gemm/reference.h"

namespace tilecast::test::products {

/// Where the bound is 0 only one number is right, though a zero may have either sign. Skipped rows
/// must still be all 0xFF. A failure counts the bad elements, says where they lie, and shows a few.
testing::AssertionResult within_bounds(const Product& product, const Expected& expected,
                                       const ScaledMatrix& output);

}  // namespace tilecast::test::products
