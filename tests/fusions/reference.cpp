#include "tests/fusions/reference.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tests/support/compare.h"

namespace tilecast::test {
namespace {

/// The relative error of one FP32 rounding. An ulp is up to twice that.
constexpr double unit = 0x1p-24;
/// Absolute, for products that are subnormal.
constexpr double underflow = 0x1p-149;
/// Absolute: below this the exponential has overflowed, or the reciprocal is flushed.
constexpr double least_sigmoid = 0x1p-125;
/// In units, of the sum of magnitudes.
constexpr double sum_error = 8;

template <typename Real>
Real sigmoid(Real z) {
  return 1 / (1 + std::exp(-z));
}

float slope_of(const Fusion& fusion) {
  return fusion.activation == TILECAST_ACTIVATION_SILU ? 1 : fusion.alpha;
}

template <typename Real>
Real function(const Fusion& fusion, Real x) {
  switch (fusion.activation) {
    case TILECAST_ACTIVATION_GELU:
      return x * (0.5F + 0.5F * std::tanh(x * (0.79788456F + 0.03567741F * x * x)));
    case TILECAST_ACTIVATION_RELU:
      return x <= 0 ? 0 : x;
    case TILECAST_ACTIVATION_SRELU:
      return x <= 0 ? 0 : x * x;
    default:
      return x * sigmoid(slope_of(fusion) * x);
  }
}

template <typename Real>
Real derivative(const Fusion& fusion, Real x) {
  switch (fusion.activation) {
    case TILECAST_ACTIVATION_GELU: {
      const Real t = std::tanh(0.79788456F * x * (1 + 0.044715F * x * x));
      return 0.5F * x * ((1 - t * t) * (0.79788456F + 0.1070322243F * x * x)) + 0.5F * (1 + t);
    }
    case TILECAST_ACTIVATION_RELU:
      return std::isnan(x) ? x : x > 0 ? 1 : 0;
    case TILECAST_ACTIVATION_SRELU:
      return x <= 0 ? 0 : 2 * x;
    default: {
      const Real z = slope_of(fusion) * x;
      const Real s = sigmoid(z);
      return z * (s * (1 - s)) + s;
    }
  }
}

/// Absolute. The exponential magnifies the rounding of z.
double sigmoid_error(double z) {
  const double s = sigmoid(z);
  return (8 + std::abs(z) * (1 - s)) * unit * s + least_sigmoid;
}

double function_error(const Fusion& fusion, double x) {
  switch (fusion.activation) {
    case TILECAST_ACTIVATION_GELU:
      return 4 * unit * std::abs(x) + underflow;
    case TILECAST_ACTIVATION_RELU:
      return 0;
    case TILECAST_ACTIVATION_SRELU:
      return unit * function(fusion, x) + underflow;
    default:
      return sigmoid_error(slope_of(fusion) * x) * std::abs(x) + underflow;
  }
}

/// 1 - t * t and 1 - s cancel, until t and s are exactly 1.
double derivative_error(const Fusion& fusion, double x) {
  switch (fusion.activation) {
    case TILECAST_ACTIVATION_GELU:
      return unit * (6 + (std::abs(x) < 6 ? std::abs(x) * (4 + x * x / 4) : 0));
    case TILECAST_ACTIVATION_RELU:
    case TILECAST_ACTIVATION_SRELU:
      return 0;
    default: {
      const double z = slope_of(fusion) * x;
      return 1.5 * sigmoid_error(z) * (1 + (z < 20 ? std::abs(z) : 0));
    }
  }
}

/// An estimate, and the same formula in FP32, which knows where that overflows.
struct Term {
  Estimate estimate;
  float narrow;

  Term operator*(float factor) const {
    const double product = estimate.value * factor;
    return {{product, estimate.error * std::abs(factor) + unit * std::abs(product) + underflow},
            narrow * factor};
  }

  Estimate result() const {
    return std::isfinite(narrow) && std::isfinite(estimate.error) ? estimate : Estimate{narrow, 0};
  }
};

Term function_term(const Fusion& fusion, float x) {
  return {{function<double>(fusion, x), function_error(fusion, x)}, function(fusion, x)};
}

Term derivative_term(const Fusion& fusion, float x) {
  return {{derivative<double>(fusion, x), derivative_error(fusion, x)}, derivative(fusion, x)};
}

/// Column `column` of a gated result.
Term gated_term(const Fusion& fusion, const Operands& operands, int64_t row, int64_t column) {
  const int64_t half = operands.input.width / 2;
  float u = operands.input.value(row, column % half);
  float g = operands.input.value(row, half + column % half);
  if (fusion.activation == TILECAST_ACTIVATION_CLAMPED_SWIGLU) {
    if (fusion.backward && (column < half ? u : std::abs(g)) > fusion.limit) return {{0, 0}, 0};
    u = std::min(u, fusion.limit);
    g = std::min(std::max(g, -fusion.limit), fusion.limit) + 1;
  }
  if (!fusion.backward) return function_term(fusion, u) * g;
  const float gradient = operands.gradient.value(row, column % half);
  return column < half ? derivative_term(fusion, u) * gradient * g
                       : function_term(fusion, u) * gradient;
}

float gamma_of(const Fusion& fusion, const Operands& operands, int64_t column) {
  const float gamma = operands.gamma.value(0, column);
  return fusion.zero_centered ? gamma + 1 : gamma;
}

bool admits(const Estimate& estimate, tilecast_dtype dtype, float actual) {
  if (std::isnan(estimate.value)) return std::isnan(actual);
  if (std::isinf(estimate.value)) return actual == estimate.value;
  if (dtype == TILECAST_DTYPE_FP32) return std::abs(actual - estimate.value) <= estimate.error;
  const auto rounded = [&](double value) {
    return reference::decode(dtype, reference::encode(dtype, static_cast<float>(value)));
  };
  return rounded(estimate.value - estimate.error) <= actual &&
         actual <= rounded(estimate.value + estimate.error);
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Fusion& fusion) {
  stream << std::array{"", " residual", " residual-stored", " over-residual", " over-input"}.at(
      static_cast<size_t>(fusion.residual));
  if (fusion.norm != TILECAST_NORM_NONE) {
    stream << (fusion.norm == TILECAST_NORM_RMS ? " rms" : " layer")
           << " weights=" << name_of(fusion.weights) << " epsilon=" << fusion.epsilon
           << (fusion.beta ? " beta" : "") << (fusion.zero_centered ? " zero-centered" : "")
           << (fusion.statistics ? " statistics" : "");
  }
  stream << std::array{"", " gelu", " qgelu", " silu", " relu", " srelu", " clamped-swiglu"}.at(
                fusion.activation)
         << (fusion.gated ? " gated" : "") << (fusion.backward ? " backward" : "");
  if (fusion.alpha != Fusion{}.alpha) stream << " alpha=" << fusion.alpha;
  if (fusion.limit != Fusion{}.limit) stream << " limit=" << fusion.limit;
  if (fusion.bias_gradient) stream << " bias-gradient=" << name_of(*fusion.bias_gradient);
  return stream;
}

Matrix add_residual(const Fusion& fusion, const Operands& operands) {
  Matrix sum = operands.input;
  if (fusion.residual == Residual::none) return sum;
  for (int64_t row = 0; row < sum.rows; ++row) {
    for (int64_t column = 0; column < sum.width; ++column) {
      sum.set(row, column, sum.value(row, column) + operands.residual.value(row, column));
    }
  }
  return sum;
}

NormEstimates estimate_norm(const Fusion& fusion, const Operands& operands) {
  const Matrix x = add_residual(fusion, operands);
  NormEstimates norm;
  for (int64_t row = 0; row < x.rows; ++row) {
    const auto average = [&](auto term) {
      double sum = 0;
      for (int64_t column = 0; column < x.width; ++column) sum += term(x.value(row, column));
      return sum / static_cast<double>(x.width);
    };
    Estimate mean{0, 0};
    if (fusion.norm == TILECAST_NORM_LAYER) {
      mean = {average([](double v) { return v; }),
              sum_error * unit * average([](double v) { return std::abs(v); })};
    }
    const double variance = average([&](double v) { return (v - mean.value) * (v - mean.value); });
    const double rsigma = 1 / std::sqrt(variance + fusion.epsilon);
    // An error in the mean adds its square to the variance.
    const double relative = 12 * unit + std::pow(mean.error * rsigma, 2) / 2;
    norm.mean.push_back(mean);
    norm.rsigma.push_back({rsigma, relative * rsigma});
    for (int64_t column = 0; column < x.width; ++column) {
      const double factor = gamma_of(fusion, operands, column) * rsigma;
      const double term = factor * (x.value(row, column) - mean.value);
      const double y = term + (fusion.beta ? operands.beta.value(0, column) : 0);
      const double error = (relative + 3 * unit) * std::abs(term) + std::abs(factor) * mean.error +
                           unit * std::abs(y) + underflow;
      norm.result.push_back({y, std::isfinite(error) ? error : 0});
    }
  }
  return norm;
}

Matrix normalize(const Fusion& fusion, const Operands& operands, const Matrix& mean,
                 const Matrix& rsigma) {
  const Matrix x = add_residual(fusion, operands);
  Matrix result = Matrix::zeros(TILECAST_DTYPE_FP32, x.rows, x.width);
  for (int64_t row = 0; row < x.rows; ++row) {
    const float center = fusion.norm == TILECAST_NORM_LAYER ? mean.value(0, row) : 0;
    for (int64_t column = 0; column < x.width; ++column) {
      const float y = gamma_of(fusion, operands, column) *
                      (rsigma.value(0, row) * (x.value(row, column) - center));
      result.set(row, column, fusion.beta ? y + operands.beta.value(0, column) : y);
    }
  }
  return result;
}

Estimates estimate_activation(const Fusion& fusion, const Operands& operands) {
  const Matrix& x = operands.input;
  const int64_t width = x.width / fusion.input_width(1);
  Estimates estimates;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const float value = x.value(row, column);
      const Term term = fusion.is_gated() ? gated_term(fusion, operands, row, column)
                        : fusion.backward
                            ? derivative_term(fusion, value) * operands.gradient.value(row, column)
                            : function_term(fusion, value);
      estimates.push_back(term.result());
    }
  }
  return estimates;
}

Estimates estimate_column_sums(const Matrix& values) {
  Estimates sums(values.width, Estimate{0, 0});
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t column = 0; column < values.width; ++column) {
      sums[column].value += values.value(row, column);
      sums[column].error += sum_error * unit * std::abs(values.value(row, column));
    }
  }
  return sums;
}

testing::AssertionResult within_bounds(const Matrix& actual, const Estimates& estimates) {
  if (actual.codes.size() != estimates.size()) {
    return testing::AssertionFailure() << actual.codes.size() << " is not " << estimates.size();
  }
  for (size_t index = 0; index < estimates.size(); ++index) {
    const float value = reference::decode(actual.dtype, actual.codes[index]);
    if (admits(estimates[index], actual.dtype, value)) continue;
    return testing::AssertionFailure() << fmt::format(
               "({}, {}) is {:.9g}, not within {:.3g} of {:.12g}", index / actual.width,
               index % actual.width, value, estimates[index].error, estimates[index].value);
  }
  return testing::AssertionSuccess();
}

}  // namespace tilecast::test
