/**
 * Tensor handles: a scaling recipe plus slots that point at the caller's memory.
 *
 * Operations see a tensor as a matrix: its width is the last dimension, and its rows are the
 * product of the others (both 1 at rank 0). Slots are compared by their axes, not by their counts
 * of elements, and axes of extent 1 are ignored: docs/c-api.md has the shapes that go together.
 *
 * Handles may be created, destroyed and used from any thread, and many threads may pass one handle
 * to operations at once. Only changing or destroying a handle while another thread uses that same
 * handle needs the caller's own ordering.
 */
#ifndef TILECAST_TENSOR_H
#define TILECAST_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/device.h"
#include "tilecast/status.h"

/** Opaque, and not an address: a stale handle is detected, never followed. */
typedef struct tilecast_tensor_handle* tilecast_tensor;

enum { TILECAST_MAX_RANK = 15 };

TILECAST_ENUM(tilecast_dtype){
    TILECAST_DTYPE_UINT8 = 0,
    TILECAST_DTYPE_INT16 = 1,
    TILECAST_DTYPE_INT32 = 2,
    TILECAST_DTYPE_INT64 = 3,
    TILECAST_DTYPE_FP32 = 4,
    TILECAST_DTYPE_FP16 = 5,
    TILECAST_DTYPE_BF16 = 6,
    TILECAST_DTYPE_E4M3 = 7,
    TILECAST_DTYPE_E5M2 = 8,
    TILECAST_DTYPE_E8M0 = 9,
    /** Two to a byte, the even element in the low nibble. Shapes count elements. */
    TILECAST_DTYPE_E2M1 = 10,
    /** One to a byte, in its six low bits. The other two are written as 0, and ignored. */
    TILECAST_DTYPE_E2M3 = 11,
    /** These two lie like E2M1. */
    TILECAST_DTYPE_INT4 = 12,
    TILECAST_DTYPE_UINT4 = 13,
};

/** Which elements share a scale, and how it is computed. docs/formats.md has the arithmetic. */
TILECAST_ENUM(tilecast_recipe){
    /** One scale for the tensor. Also the recipe of tensors that are not quantized. */
    TILECAST_RECIPE_PER_TENSOR = 0,
    /** One scale for each TILECAST_TENSOR_GROUP_SIZE elements of a row, as in SGLang. */
    TILECAST_RECIPE_PER_GROUP = 1,
    /** TILECAST_RECIPE_PER_GROUP with one group a row. */
    TILECAST_RECIPE_PER_ROW = 2,
    /** Transformer Engine's 1x128 blocks. */
    TILECAST_RECIPE_BLOCK_1X128 = 3,
    /** Transformer Engine's 128x128 blocks. */
    TILECAST_RECIPE_BLOCK_128X128 = 4,
    /** E4M3 or E5M2, with an E8M0 scale for each 1x32. */
    TILECAST_RECIPE_MXFP8 = 5,
    /** E2M1, with an E8M0 scale for each 1x32. */
    TILECAST_RECIPE_MXFP4 = 6,
    /** E2M1, with an E4M3 scale for each 1x16, under a global scale that the amax slot gives. */
    TILECAST_RECIPE_NVFP4 = 7,
    /** E2M3, with an E8M0 scale for each 1x32. */
    TILECAST_RECIPE_MXFP6 = 8,
    /**
     * Groups of TILECAST_TENSOR_GROUP_SIZE: 32, 64, 128, or at least the width for whole rows. Each
     * has a BF16, FP16 or FP32 scale. INT4 codes are symmetric, and UINT4 ones have zero points.
     */
    TILECAST_RECIPE_INT4 = 9,
};

/** How the bits of weights lie. tilecast_repack() converts between these. */
TILECAST_ENUM(tilecast_weight_order){
    /** As checkpoints hold them. */
    TILECAST_ORDER_STANDARD = 0,
    /** For GEMMs with BF16 or FP16 activations. */
    TILECAST_ORDER_FOR_16_BITS = 1,
    /** For GEMMs with FP8 activations, on the FP8 tensor cores. */
    TILECAST_ORDER_FOR_FP8 = 2,
};

/**
 * How the [R, C] grid of a tensor's block scales is stored. Quantizing zeroes all padding.
 *
 * Columnwise scales are the scales of the transposed matrix, stored in the same way. Where the
 * columnwise data is not transposed, row-major and padded scales are not either: they have the
 * transpose of the shape below.
 */
TILECAST_ENUM(tilecast_scale_layout){
    /** [R, C]. Transformer Engine's COMPACT. */
    TILECAST_SCALES_ROW_MAJOR = 0,
    /** [C, R rounded up to 4], aligned for TMA. Transformer Engine's GEMM_READY for 1x128. */
    TILECAST_SCALES_COLUMN_MAJOR = 1,
    /**
     * INT32 [C / 4 rounded up, R rounded up to 4]: the exponent bytes of four neighbours in a row
     * share a word, the first in the low byte. Implies power-of-two scales. Not for NVFP4.
     */
    TILECAST_SCALES_PACKED_UE8M0 = 2,
    /** [R, C rounded up to 4], and for MX and NVFP4 R rounded up to 128: Transformer Engine's. */
    TILECAST_SCALES_PADDED = 3,
    /** MX and NVFP4: dense [R rounded up to 128, C rounded up to 4], in swizzled 128x4 tiles. */
    TILECAST_SCALES_SWIZZLED_128X4 = 4,
    /** MX and NVFP4: dense [R rounded up to 8, C rounded up to 4], in row-major 8x4 tiles. */
    TILECAST_SCALES_SWIZZLED_8X4 = 5,
};

TILECAST_ENUM(tilecast_slot){
    /** The elements, row by row. */
    TILECAST_SLOT_DATA = 0,
    /** The elements quantized along columns; see TILECAST_TENSOR_COLUMNWISE_TRANSPOSED. */
    TILECAST_SLOT_COLUMNWISE_DATA = 1,
    /** Per-tensor: the FP32 factor applied before the cast. */
    TILECAST_SLOT_SCALE = 2,
    /** The FP32 largest magnitude of the whole tensor. */
    TILECAST_SLOT_AMAX = 3,
    /** What the elements of TILECAST_SLOT_DATA are multiplied by to dequantize them. */
    TILECAST_SLOT_SCALE_INV = 4,
    TILECAST_SLOT_COLUMNWISE_SCALE_INV = 5,
    /** The amax of what the columnwise data encodes, which a Hadamard transform changes. */
    TILECAST_SLOT_COLUMNWISE_AMAX = 6,
    /** Grouped: INT64 [members] on the device, each member's rows. Empty if all have the same. */
    TILECAST_SLOT_FIRST_DIMS = 7,
    /** Grouped: likewise each member's width. */
    TILECAST_SLOT_LAST_DIMS = 8,
    /** Grouped: likewise the element where each member starts. Empty if they lie back to back. */
    TILECAST_SLOT_OFFSETS = 9,
    /** UINT8, 0 to 15, shaped like the scales: what UINT4 codes are counted from. */
    TILECAST_SLOT_ZERO_POINT = 10,
};

TILECAST_ENUM(tilecast_tensor_attribute){
    /** A tilecast_recipe. */
    TILECAST_TENSOR_RECIPE = 0,
    /** A tilecast_device; TILECAST_DEVICE_AUTO by default. */
    TILECAST_TENSOR_DEVICE = 1,
    /** For TILECAST_RECIPE_PER_GROUP and INT4: 128 by default. A row's last may be short. */
    TILECAST_TENSOR_GROUP_SIZE = 2,
    /** A tilecast_scale_layout; row-major by default. Per-tensor scaling ignores it. */
    TILECAST_TENSOR_SCALE_LAYOUT = 3,
    /**
     * 1 (default): columnwise data is [width, rows]. 0: it is [rows, width], as in Transformer
     * Engine's MXFP8 and COMPACT.
     */
    TILECAST_TENSOR_COLUMNWISE_TRANSPOSED = 4,
    /**
     * 0 (default), or 1 to 4,096 to make this a grouped tensor: that many dense matrices in one
     * buffer, each quantized by itself.
     *
     * The data slot is dense, and its shape is the capacity: [all rows, width]; [rows, all widths]
     * if only the widths vary; [1, all elements] if both do. With neither dims slot the rows are
     * shared out equally. The columnwise data slot has the same shape, and holds each member at the
     * same offset. The members' inverse scales lie back to back, each in the scale layout, in a
     * vector of the length that tilecast_tensor_plan_slot() gives. Scale and amax slots are
     * [members].
     *
     * Kernels read the dims, so a graph replay follows new sizes. The input and output of a call
     * share them: either may set those slots, and two that differ are refused. A member that
     * is empty, has a negative size or does not fit the capacity is skipped.
     */
    TILECAST_TENSOR_MEMBERS = 5,
    /**
     * Grouped: a promise that all values in the dims and offsets slots are multiples of this power
     * of two, 1 by default; 16 allows the widest accesses. E2M1 implies 2 where a value decides
     * how elements pair up, and the Hadamard transform implies 16 for rows. A member that breaks
     * the promise may be skipped.
     */
    TILECAST_TENSOR_MEMBER_ALIGNMENT = 6,
    /** A tilecast_weight_order; standard by default. Only the weights of a GEMM take another. */
    TILECAST_TENSOR_WEIGHT_ORDER = 7,
};

/**
 * What a slot points at. An empty slot has null `data`, FP32 and the shape [0]; any other slot
 * counts as present, even with null `data`, which is legal where it has no elements.
 */
typedef struct tilecast_buffer {
  void* data;
  tilecast_dtype dtype;
  int32_t rank;
  int64_t shape[TILECAST_MAX_RANK];
  /** Elements from the start of one row to the next: at least the width, or 0 for dense rows. */
  int64_t row_stride;
} tilecast_buffer;

/** Bits in one element of `dtype`; 0 for an unknown dtype. */
TILECAST_API int tilecast_dtype_bits(tilecast_dtype dtype);

/** Creates a tensor with all slots empty. */
TILECAST_API tilecast_status tilecast_tensor_create(tilecast_recipe recipe,
                                                    tilecast_tensor* tensor);

/** Destroys the handle; the memory that it points at is the caller's. Null is ignored. */
TILECAST_API tilecast_status tilecast_tensor_destroy(tilecast_tensor tensor);

/** Creates `count` tensors, or none if it fails. */
TILECAST_API tilecast_status tilecast_tensor_create_batch(tilecast_recipe recipe, size_t count,
                                                          tilecast_tensor* tensors);

/** Destroys `count` tensors, or none if one is stale or listed twice. Nulls are ignored. */
TILECAST_API tilecast_status tilecast_tensor_destroy_batch(const tilecast_tensor* tensors,
                                                           size_t count);

/** Points a slot at `buffer`, whose description is copied. A null `buffer` empties the slot. */
TILECAST_API tilecast_status tilecast_tensor_set_slot(tilecast_tensor tensor, tilecast_slot slot,
                                                      const tilecast_buffer* buffer);

/** Reads a slot back as it was set. */
TILECAST_API tilecast_status tilecast_tensor_get_slot(tilecast_tensor tensor, tilecast_slot slot,
                                                      tilecast_buffer* buffer);

TILECAST_API tilecast_status tilecast_tensor_set_attribute(tilecast_tensor tensor,
                                                           tilecast_tensor_attribute attribute,
                                                           int64_t value);

TILECAST_API tilecast_status tilecast_tensor_get_attribute(tilecast_tensor tensor,
                                                           tilecast_tensor_attribute attribute,
                                                           int64_t* value);

/**
 * Gives the tensor's dtype and logical shape, with null `data`: those of the data slot, or, where
 * only columnwise data is present, its dtype and its shape, [a, b, ...] turned into [b, ..., a] if
 * it is transposed and the tensor is not grouped.
 */
TILECAST_API tilecast_status tilecast_tensor_get_shape(tilecast_tensor tensor,
                                                       tilecast_buffer* shape);

/**
 * Gives the dtype and shape, with null `data`, that a scale, amax or zero point slot needs for the
 * tensor's recipe, attributes and logical shape. Set a data slot first. For INT4's scales the dtype
 * is the one that their slot has, or BF16 while that is empty.
 * Block scales are those of all rows as one matrix, [rows, columns]. They are [1, rows, columns]
 * where a grouped GEMM could otherwise take them for those of experts that are each padded.
 */
TILECAST_API tilecast_status tilecast_tensor_plan_slot(tilecast_tensor tensor, tilecast_slot slot,
                                                       tilecast_buffer* needed);

/** Enqueues zeroing the data slot's elements (not the gaps between rows) and the amax, if set. */
TILECAST_API tilecast_status tilecast_tensor_zero(tilecast_tensor tensor, tilecast_stream stream);

#endif
