// The fusions in FP64, with the error that docs/formats.md allows an FP32 result.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <optional>
#include <ostream>
#include <vector>

#include "tests/reference/matrix.h"
#include "tilecast/config.h"

namespace tilecast::test {

using reference::Matrix;

enum class Residual : uint8_t { none, added, stored, over_residual, over_input };

/// What happens to the input before it is quantized, with the library's defaults.
struct Fusion {
  Residual residual = Residual::none;
  tilecast_norm norm = TILECAST_NORM_NONE;
  float epsilon = 1e-5F;
  tilecast_dtype weights = TILECAST_DTYPE_BF16;
  bool beta = false;
  bool zero_centered = false;
  /// Whether a norm stores its rsigma, and LayerNorm its mean.
  bool statistics = true;
  tilecast_activation activation = TILECAST_ACTIVATION_NONE;
  bool gated = false;
  bool backward = false;
  float alpha = 1.702F;
  float limit = 7;
  std::optional<tilecast_dtype> bias_gradient = std::nullopt;

  bool is_gated() const { return gated || activation == TILECAST_ACTIVATION_CLAMPED_SWIGLU; }
  // For a result of `width` columns.
  int64_t input_width(int64_t width) const { return is_gated() && !backward ? 2 * width : width; }
  int64_t gradient_width(int64_t width) const { return is_gated() && backward ? width / 2 : width; }
};

std::ostream& operator<<(std::ostream& stream, const Fusion& fusion);

/// What a fusion reads. Those that it does not use are ignored.
struct Operands {
  Matrix input;
  Matrix residual = {};
  Matrix gamma = {};
  Matrix beta = {};
  Matrix gradient = {};
};

/// Where FP32 arithmetic leaves the finite numbers, `value` is what it gives.
struct Estimate {
  double value;
  double error;
};
using Estimates = std::vector<Estimate>;

struct NormEstimates {
  Estimates mean;
  Estimates rsigma;
  Estimates result;
};

/// Exact: the input, plus the residual if there is one, in the input's dtype.
Matrix add_residual(const Fusion& fusion, const Operands& operands);

NormEstimates estimate_norm(const Fusion& fusion, const Operands& operands);

/// Exact: the FP32 result of the norm, given its [1, rows] statistics.
Matrix normalize(const Fusion& fusion, const Operands& operands, const Matrix& mean,
                 const Matrix& rsigma);

Estimates estimate_activation(const Fusion& fusion, const Operands& operands);

Estimates estimate_column_sums(const Matrix& values);

/// Each element is within its error of the estimate, before it was rounded to its dtype.
testing::AssertionResult within_bounds(const Matrix& actual, const Estimates& estimates);

}  // namespace tilecast::test
