// The format that a layer gives the activations of a product.
#pragma once

#include "runtime/ops/call.h"
#include "runtime/tensor/config.h"

namespace tilecast::runtime {

struct ActivationFormat {
  tilecast_dtype dtype;
  tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR;
  tilecast_scale_layout layout = TILECAST_SCALES_ROW_MAJOR;
  /// The caller's scale or amax, if the recipe takes one.
  NamedSlot calibration = {};

  [[nodiscard]] bool quantized() const { return dtype >= TILECAST_DTYPE_E4M3; }
};

/// Refuses a config.moe_format that cannot go with `weights`.
ActivationFormat activation_format(NamedTensor weights, const Config& config,
                                   tilecast_tensor calibration, const char* calibration_name);

}  // namespace tilecast::runtime
