#include "tilecast/layouts.h"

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
