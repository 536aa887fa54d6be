#include "tilecast/layouts.h"

#include "runtime/gemm/repack.h"
#include "runtime/ops/operations.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;

tilecast_status tilecast_transpose(tilecast_tensor input, tilecast_tensor output,
                                   tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    transpose({input, "input"}, {output, "output"}, find_config(config), stream);
  });
}

tilecast_status tilecast_convert_scales(tilecast_tensor input, tilecast_tensor output,
                                        tilecast_stream stream) {
  return guard(__func__, [&] { convert_scales({input, "input"}, {output, "output"}, stream); });
}

tilecast_status tilecast_repack(tilecast_tensor input, tilecast_tensor output,
                                tilecast_stream stream) {
  return guard(__func__, [&] {
    repack(NamedTensor::in_any_order(input, "input"), NamedTensor::in_any_order(output, "output"),
           stream);
  });
}

tilecast_status tilecast_repacked_scales(tilecast_tensor weights, tilecast_buffer* needed) {
  return guard(__func__, [&] {
    required(needed, "needed") = repacked_scales(NamedTensor::in_any_order(weights, "weights"));
  });
}
