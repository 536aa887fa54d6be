// A product in FP64 on the dequantized operands, with the error that a kernel may add to it.
#pragma once

#include <vector>

#include "tests/gemm/operands.h"

namespace tilecast::test::products {

struct Bounded {
  double value = 0;
  double error = 0;
};

/// The epilogue's result, before it is rounded to the output's format.
struct Expected {
  std::vector<Role> roles;
  /// Empty for a row that is not real.
  std::vector<std::vector<Bounded>> rows;
};

/// The relative error of a weight whose scale is multiplied into it, if that does not underflow.
double weight_rounding(const Product& product);

Expected multiply(const Product& product, const Operands& operands);

}  // namespace tilecast::test::products
