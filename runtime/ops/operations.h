// The operations behind the C API, which documents them.
#pragma once

#include "runtime/plan/call.h"
#include "runtime/tensor/config.h"

namespace tilecast::runtime {

void quantize(NamedTensor input, NamedTensor output, const Config& config, tilecast_stream stream);
void compute_amax(NamedTensor input, NamedTensor output, const Config& config,
                  tilecast_stream stream);
void compute_scale(NamedTensor tensor, const Config& config, tilecast_stream stream);

std::size_t quantize_workspace_size(NamedTensor input, NamedTensor output, const Config& config);

struct TensorLists {
  const tilecast_tensor* inputs;
  const tilecast_tensor* outputs;
  std::size_t count;
};
void quantize_list(const TensorLists& lists, const Config& config, tilecast_stream stream);
void dequantize_list(const TensorLists& lists, tilecast_stream stream);
void compute_amax_list(const TensorLists& lists, const Config& config, tilecast_stream stream);

void transpose(NamedTensor input, NamedTensor output, const Config& config, tilecast_stream stream);
void convert_scales(NamedTensor input, NamedTensor output, tilecast_stream stream);

/// `reduced_amax` and the new tensors may be null.
void update_scales(tilecast_tensor history_tensor, tilecast_tensor scales_tensor,
                   tilecast_tensor reduced_amax, tilecast_tensor new_history,
                   tilecast_tensor new_scales, tilecast_dtype dtype, const Config& config,
                   tilecast_stream stream);
void reserve_random(NamedTensor generator, std::int64_t count, NamedTensor state,
                    tilecast_stream stream);

void zero(NamedTensor tensor, tilecast_stream stream);
tilecast_buffer plan_slot(NamedTensor tensor, tilecast_slot slot);

}  // namespace tilecast::runtime
