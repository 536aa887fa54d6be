#include "tilecast/quantize.h"

#include "runtime/ops/jobs.h"
#include "runtime/ops/operations.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;

tilecast_status tilecast_quantize(tilecast_tensor input, tilecast_tensor output,
                                  tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    quantize({input, "input"}, {output, "output"}, find_config(config), stream);
  });
}

tilecast_status tilecast_dequantize(tilecast_tensor input, tilecast_tensor output,
                                    tilecast_stream stream) {
  return guard(__func__, [&] {
    Job job;
    prepare_dequantize(job, {input, "input"}, {output, "output"});
    if (!job.empty()) launch(job, stream);
  });
}

tilecast_status tilecast_compute_amax(tilecast_tensor input, tilecast_tensor output,
                                      tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    compute_amax({input, "input"}, {output, "output"}, find_config(config), stream);
  });
}

tilecast_status tilecast_quantize_workspace_size(tilecast_tensor input, tilecast_tensor output,
                                                 tilecast_config config, size_t* bytes) {
  return guard(__func__, [&] {
    required(bytes, "bytes") =
        quantize_workspace_size({input, "input"}, {output, "output"}, find_config(config));
  });
}

tilecast_status tilecast_quantize_list(const tilecast_tensor* inputs,
                                       const tilecast_tensor* outputs, size_t count,
                                       tilecast_config config, tilecast_stream stream) {
  return guard(__func__,
               [&] { quantize_list({inputs, outputs, count}, find_config(config), stream); });
}

tilecast_status tilecast_dequantize_list(const tilecast_tensor* inputs,
                                         const tilecast_tensor* outputs, size_t count,
                                         tilecast_stream stream) {
  return guard(__func__, [&] { dequantize_list({inputs, outputs, count}, stream); });
}

tilecast_status tilecast_compute_amax_list(const tilecast_tensor* inputs,
                                           const tilecast_tensor* outputs, size_t count,
                                           tilecast_config config, tilecast_stream stream) {
  return guard(__func__,
               [&] { compute_amax_list({inputs, outputs, count}, find_config(config), stream); });
}

tilecast_status tilecast_compute_scale(tilecast_tensor tensor, tilecast_config config,
                                       tilecast_stream stream) {
  return guard(__func__, [&] { compute_scale({tensor, "tensor"}, find_config(config), stream); });
}

tilecast_status tilecast_tensor_zero(tilecast_tensor tensor, tilecast_stream stream) {
  return guard(__func__, [&] { zero({tensor, "tensor"}, stream); });
}

tilecast_status tilecast_tensor_plan_slot(tilecast_tensor tensor, tilecast_slot slot,
                                          tilecast_buffer* needed) {
  return guard(__func__, [&] { required(needed, "needed") = plan_slot({tensor, "tensor"}, slot); });
}
