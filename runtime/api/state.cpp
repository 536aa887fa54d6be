#include "tilecast/state.h"

#include "runtime/ops/operations.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;

tilecast_status tilecast_update_scales(tilecast_tensor history, tilecast_tensor scales,
                                       tilecast_tensor reduced_amax, tilecast_tensor new_history,
                                       tilecast_tensor new_scales, tilecast_dtype dtype,
                                       tilecast_config config, tilecast_stream stream) {
  return guard(__func__, [&] {
    update_scales(history, scales, reduced_amax, new_history, new_scales, dtype,
                  find_config(config), stream);
  });
}

tilecast_status tilecast_reserve_random(tilecast_tensor generator, int64_t count,
                                        tilecast_tensor state, tilecast_stream stream) {
  return guard(__func__,
               [&] { reserve_random({generator, "generator"}, count, {state, "state"}, stream); });
}
