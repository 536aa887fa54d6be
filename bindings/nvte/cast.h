// Quantizing one tensor or many, with or without an activation.
#pragma once

#include "bindings/nvte/fusion.h"
#include "bindings/nvte/settings.h"

namespace tilecast::nvte {

void quantize(NVTETensor input, NVTETensor output, const Settings& settings, const Fusion& fusion,
              cudaStream_t stream);

void quantize_many(const NVTETensor* inputs, const NVTETensor* outputs, std::size_t count,
                   const Settings& settings, cudaStream_t stream);

/// The tensors that `fusion` names are grouped too, but for the workspace.
void quantize_group(NVTEGroupedTensor input, NVTEGroupedTensor output, const Settings& settings,
                    const Fusion& fusion, cudaStream_t stream);

/// A gated activation, times one of `scales` for each row.
void quantize_scaled_group(NVTEGroupedTensor input, NVTETensor scales, NVTEGroupedTensor output,
                           const Fusion& fusion, cudaStream_t stream);

void dequantize(NVTETensor input, NVTETensor output, cudaStream_t stream);

}  // namespace tilecast::nvte
