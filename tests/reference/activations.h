// The activations in FP64, from their formulas in the manual.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "tilecast/config.h"

namespace tilecast::reference {

inline constexpr std::array all_activations{
    TILECAST_ACTIVATION_GELU,       TILECAST_ACTIVATION_QGELU, TILECAST_ACTIVATION_SILU,
    TILECAST_ACTIVATION_RELU,       TILECAST_ACTIVATION_SRELU, TILECAST_ACTIVATION_CLAMPED_SWIGLU,
    TILECAST_ACTIVATION_GELU_EXACT, TILECAST_ACTIVATION_SITU,  TILECAST_ACTIVATION_SWIGLU_STEP};

struct Activation {
  tilecast_activation kind = TILECAST_ACTIVATION_NONE;
  double alpha = kind == TILECAST_ACTIVATION_SITU ? 1 : 1.702F;
  double limit = kind == TILECAST_ACTIVATION_SITU ? std::numeric_limits<double>::infinity() : 7;

  bool always_gated() const {
    return kind == TILECAST_ACTIVATION_CLAMPED_SWIGLU || kind == TILECAST_ACTIVATION_SITU ||
           kind == TILECAST_ACTIVATION_SWIGLU_STEP;
  }

  /// Without a gate, `up` is 1.
  double operator()(double x, double up = 1) const {
    const auto sigmoid = [](double z) { return 1 / (1 + std::exp(-z)); };
    const double capped = std::min(x, limit);
    switch (kind) {
      case TILECAST_ACTIVATION_NONE:
        break;
      case TILECAST_ACTIVATION_GELU:
        return x * sigmoid(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x)) * up;
      case TILECAST_ACTIVATION_GELU_EXACT:
        return x * std::erfc(-x / std::numbers::sqrt2) / 2 * up;
      case TILECAST_ACTIVATION_QGELU:
        return x * sigmoid(alpha * x) * up;
      case TILECAST_ACTIVATION_SILU:
        return x * sigmoid(x) * up;
      case TILECAST_ACTIVATION_RELU:
        return std::max(x, 0.0) * up;
      case TILECAST_ACTIVATION_SRELU:
        return std::max(x, 0.0) * x * up;
      case TILECAST_ACTIVATION_CLAMPED_SWIGLU:
        return capped * sigmoid(alpha * capped) * (std::clamp(up, -limit, limit) + 1);
      case TILECAST_ACTIVATION_SWIGLU_STEP:
        return std::min(x * sigmoid(x), limit) * std::clamp(up, -limit, limit);
      case TILECAST_ACTIVATION_SITU:
        return alpha * std::tanh(x / alpha) * sigmoid(x) *
               (std::isinf(limit) ? up : limit * std::tanh(up / limit));
    }
    return x * up;
  }
};

}  // namespace tilecast::reference
