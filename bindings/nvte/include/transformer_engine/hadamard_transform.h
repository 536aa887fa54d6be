/** The 16-point Hadamard transform down the columns, with a transposed result. */
#ifndef TILECAST_NVTE_HADAMARD_TRANSFORM_H
#define TILECAST_NVTE_HADAMARD_TRANSFORM_H

#include "transformer_engine.h"

extern "C" {

/*
 * M, and each split, is a multiple of 16. Bit k of `mask_t` negates input k, and `mask` has no
 * effect. `matrix` is the same transform as BF16 [16, 16], with a row for each input. Splits are
 * row counts on the host; the output of an empty one is not touched.
 */

/** Into the output's rowwise data. */
void nvte_hadamard_transform(NVTETensor input, NVTETensor output, int mask, int mask_t,
                             cudaStream_t stream);

/** Overwrites the amax with the input's, and the columnwise amax with the result's, where set. */
void nvte_hadamard_transform_amax(NVTETensor input, NVTETensor output, int mask, int mask_t,
                                  cudaStream_t stream);

/** NVFP4 of the result, through the output's rowwise data, scales and amax. */
void nvte_hadamard_transform_cast_fusion_columnwise(NVTETensor input, NVTETensor output,
                                                    NVTETensor matrix,
                                                    NVTEQuantizationConfig config,
                                                    cudaStream_t stream);

/** Computes each kind of amax that all the outputs have. */
void nvte_group_hadamard_transform_amax(NVTETensor input, NVTETensor* outputs, const size_t* splits,
                                        size_t count, int mask, int mask_t, cudaStream_t stream);

void nvte_group_hadamard_transform_cast_fusion_columnwise(NVTETensor input, NVTETensor* outputs,
                                                          NVTETensor matrix, const size_t* splits,
                                                          size_t count,
                                                          NVTEQuantizationConfig config,
                                                          cudaStream_t stream);

/**
 * NVFP4 of the input in the rowwise slots, and of the result in the columnwise ones. All rowwise
 * data and scales follow those of the first output. `workspace` must be a tensor, but is not used.
 */
void nvte_group_hadamard_transform_cast_fusion(NVTETensor input, NVTETensor* outputs,
                                               NVTETensor matrix, const size_t* splits,
                                               size_t count, NVTEQuantizationConfig config,
                                               NVTETensor workspace, cudaStream_t stream);

/** The same for one matrix. */
void nvte_quantize_with_hadamard_transform(NVTETensor input, NVTETensor output, NVTETensor matrix,
                                           NVTEQuantizationConfig config, cudaStream_t stream);

/** For grouped tensors, whose sizes are on the device. */
void nvte_group_hadamard_transform_amax_graph_safe(NVTEGroupedTensor input,
                                                   NVTEGroupedTensor output, int mask, int mask_t,
                                                   cudaStream_t stream);
void nvte_group_hadamard_transform_cast_fusion_graph_safe(
    NVTEGroupedTensor input, NVTEGroupedTensor output, NVTETensor matrix,
    NVTEQuantizationConfig config, NVTETensor workspace, cudaStream_t stream);

}  // extern "C"

#endif
