/**
 * Quantization. docs/numerics.md gives each recipe's arithmetic.
 *
 * Every call here enqueues work on `stream` and returns; the tensors' memory must outlive that
 * work, their handles need not. Calls are thread-safe and may be captured in a CUDA graph. The
 * first call for a kernel in no cache compiles it. A tensor with no elements is a success that
 * launches nothing. A rejected call leaves the output untouched.
 */
#ifndef TILECAST_QUANTIZE_H
#define TILECAST_QUANTIZE_H

#include "tilecast/config.h"
#include "tilecast/device.h"
#include "tilecast/status.h"
#include "tilecast/tensor.h"

/**
 * Quantizes `input` (FP32, FP16 or BF16) into the format that `output` describes, writing its data
 * and inverse scales. Both must have the same rows and width.
 *
 * Per-tensor scaling multiplies by the scale slot, or by 1 if that is not set. With
 * TILECAST_CONFIG_CURRENT_SCALING it instead overwrites the amax slot, which must be set, derives
 * the scale from it, and writes the scale slot if that is set. A per-tensor output in FP32, FP16 or
 * BF16 is cast without scaling.
 *
 * Otherwise, with any recipe, an amax slot that is set is raised to the input's amax, never reset.
 */
TILECAST_API tilecast_status tilecast_quantize(tilecast_tensor input, tilecast_tensor output,
                                               tilecast_config config, tilecast_stream stream);

/** Multiplies a quantized `input` by its inverse scales, into `output` (FP32, FP16 or BF16). */
TILECAST_API tilecast_status tilecast_dequantize(tilecast_tensor input, tilecast_tensor output,
                                                 tilecast_stream stream);

/**
 * Overwrites the amax slot of `output`, which needs no other slot, with the amax of `input`.
 *
 * With tilecast_compute_scale() and tilecast_quantize() this is current scaling in three steps,
 * between which the amax can be reduced over several GPUs.
 */
TILECAST_API tilecast_status tilecast_compute_amax(tilecast_tensor input, tilecast_tensor output,
                                                   tilecast_config config, tilecast_stream stream);

/** Writes the scale slot of a per-tensor FP8 `tensor` from its amax slot. */
TILECAST_API tilecast_status tilecast_compute_scale(tilecast_tensor tensor, tilecast_config config,
                                                    tilecast_stream stream);

#endif
