/** Scales in the 128x4 tiles that matrix products read. Padding becomes 0, and data is not touched.
 */
#ifndef TILECAST_NVTE_SWIZZLE_H
#define TILECAST_NVTE_SWIZZLE_H

#include "transformer_engine.h"

extern "C" {

/**
 * For MXFP8 and NVFP4. The input has scales in one direction, and the output gets the same. Each
 * must say rightly whether its scales are swizzled, with kNVTEWithGEMMSwizzledScales.
 */
void nvte_swizzle_scaling_factors(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_multi_tensor_swizzle_scaling_factors(const NVTETensor* inputs, NVTETensor* outputs,
                                               size_t count, cudaStream_t stream);

/** Moves all that the scales' slot declares, padding too, whatever the data's shape. */
void nvte_multi_tensor_swizzle_scaling_factors_unchecked(const NVTETensor* inputs,
                                                         NVTETensor* outputs, size_t count,
                                                         cudaStream_t stream);

/** The way back. */
void nvte_unswizzle_scaling_factors(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_multi_tensor_unswizzle_scaling_factors(const NVTETensor* inputs, NVTETensor* outputs,
                                                 size_t count, cudaStream_t stream);

/**
 * For each member, in each direction that has scales. Members that are alike may also come with
 * the scales of one tall matrix, which is padded only at its end.
 */
void nvte_swizzle_grouped_scaling_factors(NVTEGroupedTensor input, NVTEGroupedTensor output,
                                          cudaStream_t stream);
void nvte_unswizzle_grouped_scaling_factors(NVTEGroupedTensor input, NVTEGroupedTensor output,
                                            cudaStream_t stream);

/** From the rowwise scales of 1x128 or 128x128 blocks, of which it keeps the exponents.
 */
void nvte_swizzle_block_scaling_to_mxfp8_scaling_factors(NVTETensor input, NVTETensor output,
                                                         cudaStream_t stream);

}  // extern "C"

#endif
