/** The steps of scaling recipes. */
#ifndef TILECAST_NVTE_RECIPE_H
#define TILECAST_NVTE_RECIPE_H

#include "transformer_engine.h"

extern "C" {

/** Overwrites the output's amax, or its columnwise amax if that pointer is null. */
void nvte_compute_amax(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_compute_amax_with_config(NVTETensor input, NVTETensor output,
                                   NVTEQuantizationConfig config, cudaStream_t stream);

/** Writes the scale of a per-tensor FP8 tensor, and not its inverse. */
void nvte_compute_scale_from_amax(NVTETensor output, NVTEQuantizationConfig config,
                                  cudaStream_t stream);

/** The same two steps for each member. The second also writes the inverse scales. */
void nvte_group_compute_amax_with_config(NVTEGroupedTensor input, NVTEGroupedTensor output,
                                         NVTEQuantizationConfig config, cudaStream_t stream);
void nvte_group_compute_scale_from_amax(NVTEGroupedTensor output, NVTEQuantizationConfig config,
                                        cudaStream_t stream);

/**
 * One step of delayed scaling, for a Float32 [length, S] history and S scales. The new ones may be
 * the old ones. `algorithm` is "max" or "most_recent".
 */
void nvte_delayed_scaling_recipe_amax_and_scale_update(NVTETensor history, NVTETensor scale,
                                                       NVTETensor new_history, NVTETensor new_scale,
                                                       const char* algorithm, NVTEDType fp8_dtype,
                                                       float margin, cudaStream_t stream);

/**
 * The same in place, for several histories. `buffer` has all their newest amaxes, back to back; one
 * that is 0 is not taken. A column whose newest amax is then 0 stays as it is.
 */
void nvte_delayed_scaling_recipe_amax_and_scale_update_after_reduction(
    NVTETensor buffer, std::vector<NVTETensor> histories, std::vector<NVTETensor> scales,
    const char* algorithm, NVTEDType fp8_dtype, float margin, cudaStream_t stream);

/**
 * Writes alpha * amax(a) * amax(b) / 2688^2, from each operand's rowwise or columnwise amax. An
 * operand with no amax has no global scale, as if that were 2688. With another kNVTENVFP4E4M3Max, 6
 * times that takes the place of 2688.
 */
void nvte_nvfp4_compute_per_tensor_scale(NVTETensor a, bool rowwise_a, NVTETensor b, bool rowwise_b,
                                         float alpha, NVTETensor output, cudaStream_t stream);

/*
 * In the partial calls, the input and the outputs of codes are the elements of a dense matrix from
 * `start` on. Amaxes and scales are those of the whole matrix; a block with none of the elements
 * gets an amax of 0.
 */

/** The Float32 of 128x128 block (i, j) is at i * stride_h + j * stride_w. `block_len` is 128. */
void nvte_fp8_block_scaling_compute_partial_amax(NVTETensor input, NVTETensor amax, size_t h,
                                                 size_t w, size_t stride_h, size_t stride_w,
                                                 size_t start, size_t block_len,
                                                 cudaStream_t stream);
void nvte_fp8_block_scaling_partial_cast(NVTETensor input, NVTETensor output, NVTETensor scale,
                                         size_t h, size_t w, size_t stride_h, size_t stride_w,
                                         size_t start, size_t block_len, NVTEDType out_dtype,
                                         cudaStream_t stream);

/** For 1x32 and 32x1 blocks. Outputs of Byte get E4M3, and scales of Byte are E8M0. */
void nvte_mxfp8_scaling_compute_partial_amax(NVTETensor input, NVTETensor amax_rowwise,
                                             NVTETensor amax_columnwise, int rows, int cols,
                                             size_t start, cudaStream_t stream);
void nvte_mxfp8_scaling_partial_cast(NVTETensor input, NVTETensor output_rowwise,
                                     NVTETensor output_columnwise, NVTETensor scale_inv_rowwise,
                                     NVTETensor scale_inv_columnwise, int rows, int cols,
                                     size_t start, cudaStream_t stream);

/*
 * The steps of NVFP4 in 16x16 blocks, on Float32 grids with a number for each block. A
 * `scale_dtype` must be Float8E4M3.
 */

/** As the calls for 128x128, with a `block_len` of 16. The cast needs whole bytes of codes. */
void nvte_nvfp4_2d_compute_partial_amax(NVTETensor input, NVTETensor amax, size_t h, size_t w,
                                        size_t stride_h, size_t stride_w, size_t start,
                                        size_t block_len, cudaStream_t stream);
void nvte_nvfp4_2d_partial_cast(NVTETensor input, NVTETensor output, NVTETensor scale,
                                NVTETensor global_scale, size_t h, size_t w, size_t stride_h,
                                size_t stride_w, size_t start, size_t block_len,
                                cudaStream_t stream);
void nvte_nvfp4_2d_partial_cast_v2(NVTETensor input, NVTETensor output, NVTETensor scale,
                                   NVTETensor global_scale, size_t h, size_t w, size_t stride_h,
                                   size_t stride_w, size_t start, size_t block_len,
                                   NVTEDType scale_dtype, cudaStream_t stream);

/** 2688 / amax for each element, or 1 where the amax is not positive. */
void nvte_nvfp4_compute_global_scale(NVTETensor global_amax, NVTETensor global_scale,
                                     cudaStream_t stream);
void nvte_nvfp4_compute_global_scale_v2(NVTETensor global_amax, NVTETensor global_scale,
                                        NVTEDType scale_dtype, cudaStream_t stream);

/** Each block's amax times a sixth of the global scale, not yet rounded to E4M3. */
void nvte_nvfp4_compute_per_block_scale(NVTETensor block_amax, NVTETensor scale,
                                        NVTETensor global_amax, cudaStream_t stream);
void nvte_nvfp4_compute_per_block_scale_v2(NVTETensor block_amax, NVTETensor scale,
                                           NVTETensor global_amax, NVTEDType scale_dtype,
                                           cudaStream_t stream);

/** Rounds a grid to E4M3, repeats each row `block_len` times, and pads with rows of zeros. */
void nvte_nvfp4_expand_scale_to_fp8(NVTETensor input, NVTETensor output, size_t tile_rows,
                                    size_t tile_cols, size_t rows_padded, size_t block_len,
                                    cudaStream_t stream);
void nvte_nvfp4_expand_scale_to_fp8_v2(NVTETensor input, NVTETensor output, size_t tile_rows,
                                       size_t tile_cols, size_t rows_padded, size_t block_len,
                                       NVTEDType scale_dtype, cudaStream_t stream);

/** The last two steps, and a copy of the global amax. */
void nvte_nvfp4_fused_scale(NVTETensor block_amax, NVTETensor global_amax, NVTETensor scale,
                            NVTETensor target_scale, NVTETensor target_amax, size_t tile_rows,
                            size_t tile_cols, size_t rows_padded, size_t block_len,
                            cudaStream_t stream);
void nvte_nvfp4_fused_scale_v2(NVTETensor block_amax, NVTETensor global_amax, NVTETensor scale,
                               NVTETensor target_scale, NVTETensor target_amax, size_t tile_rows,
                               size_t tile_cols, size_t rows_padded, size_t block_len,
                               NVTEDType scale_dtype, cudaStream_t stream);

}  // extern "C"

#endif
