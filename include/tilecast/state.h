/** State that training keeps on the device between steps. The rules of quantize.h apply. */
#ifndef TILECAST_STATE_H
#define TILECAST_STATE_H

#include <stdint.h>

#include "tilecast/config.h"
#include "tilecast/device.h"
#include "tilecast/status.h"
#include "tilecast/tensor.h"

/**
 * One step of delayed scaling for S tensors of the FP8 type `dtype`: derives their scales from the
 * FP32 [length, S] amax `history`, whose row 0 is the newest, and rotates that.
 *
 * `scales` is FP32 [S]. `new_history` and `new_scales` may be exactly the old ones, which is what
 * null means. `reduced_amax`, FP32 [S] or null, holds amaxes reduced over several GPUs: each that
 * is not zero replaces the newest, and a tensor whose newest is then zero keeps its history and
 * scale. All use their data slots. Of `config` the margin, the choice of amax and the no-op flag
 * apply.
 */
TILECAST_API tilecast_status tilecast_update_scales(tilecast_tensor history, tilecast_tensor scales,
                                                    tilecast_tensor reduced_amax,
                                                    tilecast_tensor new_history,
                                                    tilecast_tensor new_scales,
                                                    tilecast_dtype dtype, tilecast_config config,
                                                    tilecast_stream stream);

/**
 * Takes `count` offsets (1 to 2^32 - 1) from `generator`: copies it to `state`, and advances its
 * offset. Both are INT64 [seed, offset] on the device.
 *
 * It is one atomic step on the device, so the ranges of different calls, threads, streams and graph
 * replays never overlap. A quantization, of any size, uses one offset.
 */
TILECAST_API tilecast_status tilecast_reserve_random(tilecast_tensor generator, int64_t count,
                                                     tilecast_tensor state, tilecast_stream stream);

#endif
