// What comes before a quantization.
#pragma once

#include <optional>

#include "bindings/nvte/abi.h"
#include "tilecast/config.h"

namespace tilecast::nvte {

struct BiasGradient {
  NVTETensor sums;
  NVTETensor workspace;
};

/// An activation's numbers, by their native names.
struct Numbers {
  float limit;
  float alpha;
  float offset = 1;  ///< What clamped SwiGLU adds to its linear half.
};

struct Fusion {
  tilecast_activation activation = TILECAST_ACTIVATION_NONE;
  bool sigmoid = false;  ///< In place of a native activation.
  bool gated = false;
  std::optional<Numbers> numbers = std::nullopt;
  std::optional<NVTETensor> gradient = std::nullopt;
  std::optional<BiasGradient> bias = std::nullopt;

  /// Whether the native quantizer has this activation.
  [[nodiscard]] bool is_native() const { return !sigmoid && (!numbers || numbers->offset == 1); }
};

inline constexpr Fusion swiglu{.activation = TILECAST_ACTIVATION_SILU, .gated = true};

inline Fusion clamped_swiglu(float limit, float alpha, float offset) {
  return {.activation = TILECAST_ACTIVATION_CLAMPED_SWIGLU,
          .gated = true,
          .numbers = {{limit, alpha, offset}}};
}

inline Fusion situ_glu(float beta1, float beta2) {
  return {.activation = TILECAST_ACTIVATION_SITU, .gated = true, .numbers = {{beta2, beta1}}};
}

inline Fusion backward(Fusion fusion, NVTETensor gradient) {
  fusion.gradient = gradient;
  return fusion;
}

/// Refuses numbers that the activation cannot have.
void check_numbers(const Fusion& fusion);

}  // namespace tilecast::nvte
