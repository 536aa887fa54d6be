/** Moving data and scales between layouts. The rules of quantize.h apply. */
#ifndef TILECAST_LAYOUTS_H
#define TILECAST_LAYOUTS_H

#include "tilecast/config.h"
#include "tilecast/device.h"
#include "tilecast/status.h"
#include "tilecast/tensor.h"

/**
 * Writes the transpose of `input`'s data, of any dtype up to 32 bits, to `output`'s data. Scales
 * are not touched. Of `config` only the no-op flag applies.
 */
TILECAST_API tilecast_status tilecast_transpose(tilecast_tensor input, tilecast_tensor output,
                                                tilecast_config config, tilecast_stream stream);

/**
 * Swizzles, unswizzles or repacks: copies the inverse scales of `input` into the scale layout of
 * `output`, for each direction that `output` has a scale slot for, and zeroes the padding.
 *
 * Both have the same block recipe. `input`'s data slots give the shape, but are not read; those of
 * `output` are unset or agree. The packed layout holds only powers of two: any other FP32 scale
 * becomes NaN there. The tensors may be grouped.
 */
TILECAST_API tilecast_status tilecast_convert_scales(tilecast_tensor input, tilecast_tensor output,
                                                     tilecast_stream stream);

/**
 * Copies quantized weights [n, k] or [experts, n, k] from the standard order into the one that
 * `output` has as its TILECAST_TENSOR_WEIGHT_ORDER, or from such an order back. Nothing is lost.
 *
 * Both have the same recipe and group size, and data of the same dtype and shape. The repacked
 * tensor's data is dense. Its scale_inv slot is as tilecast_repacked_scales() gives it, and
 * holds the zero points too. NVFP4's amax is not copied: the same one serves both orders. Restoring
 * zeroes the scales' padding, and gives per-tensor weights a scale for each expert. A repacked
 * order may differ in the next release, so files take the standard one.
 */
TILECAST_API tilecast_status tilecast_repack(tilecast_tensor input, tilecast_tensor output,
                                             tilecast_stream stream);

/**
 * Gives the dtype and shape, with null `data`, of the scale_inv slot that `weights` need once they
 * are repacked, in either order. They are in the standard order, and their addresses may be null.
 */
TILECAST_API tilecast_status tilecast_repacked_scales(tilecast_tensor weights,
                                                      tilecast_buffer* needed);

#endif
