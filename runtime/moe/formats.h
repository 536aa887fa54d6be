// The format that a layer gives the activations of a GEMM.
#pragma once

#include "codegen/spec/layer_spec.h"
#include "runtime/ops/workspace_tensors.h"
#include "runtime/tensor/config.h"

namespace tilecast::runtime {

/// Repacked weights decide an automatic format, and refuse one that is not for their order.
codegen::LayerFormat format_for(codegen::WeightOrder order, codegen::LayerFormat asked,
                                const char* name);

/// Refuses a format that cannot go with the weights, which messages call `name`.
ActivationFormat activation_format(codegen::LayerWeights weights, codegen::LayerFormat asked,
                                   const char* name);
/// The same for a call, with its calibration.
ActivationFormat activation_format(NamedTensor weights, const Config& config,
                                   tilecast_tensor calibration, const char* calibration_name);

/// Whether a kernel of its own quantizes what the first GEMM writes. No tile has a whole row. With
/// decoded weights a thread has a few columns of many tokens, so groups are dear in large tiles.
constexpr bool quantizes_apart(codegen::Recipe activations, codegen::Recipe weights,
                               std::int64_t tile_size) {
  return activations == codegen::Recipe::row ||
         (activations == codegen::Recipe::group && info(weights).decoded != 0 && tile_size >= 64);
}

/// What the GEMMs write where they do not quantize. Their results can pass FP16's range though the
/// output does not, and next to a quantized operand's error BF16's rounding is small.
constexpr codegen::Format result_format(codegen::Format output, codegen::Format weights) {
  using enum codegen::Format;
  return output == fp16 && weights != fp16 ? bf16 : output;
}

}  // namespace tilecast::runtime
