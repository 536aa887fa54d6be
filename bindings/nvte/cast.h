// Quantizing one tensor or many, with or without an activation.
#pragma once

#include <optional>

#include "bindings/nvte/settings.h"

namespace tilecast::nvte {

struct BiasGradient {
  NVTETensor sums;
  NVTETensor workspace;
};

struct Clamp {
  float limit;
  float alpha;
};

/// What comes before the quantization.
struct Fusion {
  tilecast_activation activation = TILECAST_ACTIVATION_NONE;
  bool gated = false;
  std::optional<NVTETensor> gradient = std::nullopt;
  std::optional<BiasGradient> bias = std::nullopt;
  std::optional<Clamp> clamp = std::nullopt;
};

void quantize(NVTETensor input, NVTETensor output, const Settings& settings, const Fusion& fusion,
              cudaStream_t stream);

void quantize_many(const NVTETensor* inputs, const NVTETensor* outputs, std::size_t count,
                   const Settings& settings, cudaStream_t stream);

void dequantize(NVTETensor input, NVTETensor output, cudaStream_t stream);

}  // namespace tilecast::nvte
