/**
 * Quantization. docs/formats.md gives each recipe's arithmetic.
 *
 * Every call here enqueues work on `stream` and returns; the tensors' memory must outlive that
 * work, their handles need not. Calls are thread-safe and may be captured in a CUDA graph. The
 * first call for a kernel in no cache compiles it. A tensor with no elements is a success that
 * only zeroes what would be overwritten by a maximum or sum: the amax slots that have an address,
 * in tilecast_compute_amax() and current scaling, and a bias gradient. A rejected call leaves the
 * output untouched.
 */
#ifndef TILECAST_QUANTIZE_H
#define TILECAST_QUANTIZE_H

#include "tilecast/config.h"
#include "tilecast/device.h"
#include "tilecast/status.h"
#include "tilecast/tensor.h"

/**
 * Quantizes `input` (FP32, FP16 or BF16) into the format that `output` describes, writing its data
 * and inverse scales, after the fusions that `config` names. The data slots that are set choose
 * the directions: rowwise, columnwise or both. Per-tensor scaling may leave the columnwise inverse
 * scale unset if it has rowwise data, or give both the same address.
 *
 * Per-tensor scaling multiplies by the scale slot, or by 1 if that is not set. With
 * TILECAST_CONFIG_CURRENT_SCALING it instead overwrites the amax slot, which must be set, derives
 * the scale from it, and writes the scale slot if that is set. A per-tensor output in FP32, FP16 or
 * BF16 is cast without scaling.
 *
 * NVFP4 reads its global amax from the amax slot, and columnwise from the columnwise amax slot if
 * that is set. It needs the first, and beside rows that are not transformed, a Hadamard transform
 * needs the second. With current scaling it first overwrites them.
 *
 * Otherwise, with any recipe, an amax slot that is set is raised to the amax of the values that are
 * quantized, never reset.
 */
TILECAST_API tilecast_status tilecast_quantize(tilecast_tensor input, tilecast_tensor output,
                                               tilecast_config config, tilecast_stream stream);

/**
 * Gives the bytes of scratch memory that tilecast_quantize() needs for these arguments, often 0.
 * Looks at shapes and options only, so addresses may be null.
 */
TILECAST_API tilecast_status tilecast_quantize_workspace_size(tilecast_tensor input,
                                                              tilecast_tensor output,
                                                              tilecast_config config,
                                                              size_t* bytes);

/**
 * Quantizes `count` separate tensors, in one launch for each 64 that are not empty. They may differ
 * in shape, but not in dtypes, recipe, attributes or which slots are set. Of the fusions only the
 * Hadamard transform is allowed, as with grouped tensors. A buffer that one member writes is
 * refused if it overlaps any of another's.
 */
TILECAST_API tilecast_status tilecast_quantize_list(const tilecast_tensor* inputs,
                                                    const tilecast_tensor* outputs, size_t count,
                                                    tilecast_config config, tilecast_stream stream);

/**
 * Multiplies a quantized `input` by its inverse scales, into `output` (FP32, FP16 or BF16). Reads
 * the rowwise data if it is set, else the columnwise.
 */
TILECAST_API tilecast_status tilecast_dequantize(tilecast_tensor input, tilecast_tensor output,
                                                 tilecast_stream stream);

/** As tilecast_quantize_list(), for tilecast_dequantize(). */
TILECAST_API tilecast_status tilecast_dequantize_list(const tilecast_tensor* inputs,
                                                      const tilecast_tensor* outputs, size_t count,
                                                      tilecast_stream stream);

/**
 * Overwrites the amax and columnwise amax of `output`, whichever are set, from one read of `input`,
 * with what tilecast_quantize() would raise them to from 0. Fusions apply, but write nothing.
 *
 * With tilecast_compute_scale() and tilecast_quantize() this is current scaling in three steps,
 * between which the amax can be reduced over several GPUs.
 */
TILECAST_API tilecast_status tilecast_compute_amax(tilecast_tensor input, tilecast_tensor output,
                                                   tilecast_config config, tilecast_stream stream);

/** As tilecast_quantize_list(), for tilecast_compute_amax(). */
TILECAST_API tilecast_status tilecast_compute_amax_list(const tilecast_tensor* inputs,
                                                        const tilecast_tensor* outputs,
                                                        size_t count, tilecast_config config,
                                                        tilecast_stream stream);

/** Writes the scale slot of a per-tensor FP8 `tensor` from its amax slot. */
TILECAST_API tilecast_status tilecast_compute_scale(tilecast_tensor tensor, tilecast_config config,
                                                    tilecast_stream stream);

#endif
