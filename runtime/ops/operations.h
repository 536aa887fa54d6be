// The operations behind the C API, which documents them.
#pragma once

#include "runtime/ops/call.h"
#include "runtime/tensor/config.h"

namespace tilecast::runtime {

void quantize(NamedTensor input, NamedTensor output, const Config& config, tilecast_stream stream);
void dequantize(NamedTensor input, NamedTensor output, tilecast_stream stream);
void compute_amax(NamedTensor input, NamedTensor output, const Config& config,
                  tilecast_stream stream);
void compute_scale(NamedTensor tensor, const Config& config, tilecast_stream stream);

void zero(NamedTensor tensor, tilecast_stream stream);
tilecast_buffer plan_slot(NamedTensor tensor, tilecast_slot slot);

}  // namespace tilecast::runtime
