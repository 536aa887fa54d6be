/** Quantizing and dequantizing. The output's mode is the recipe, and its data slots the directions.
 */
#ifndef TILECAST_NVTE_CAST_H
#define TILECAST_NVTE_CAST_H

#include "transformer_engine.h"

extern "C" {

void nvte_quantize(NVTETensor input, NVTETensor output, cudaStream_t stream);
/** Writes nothing if `noop` holds 1 on the device. */
void nvte_quantize_noop(NVTETensor input, NVTETensor output, NVTETensor noop, cudaStream_t stream);
void nvte_quantize_v2(NVTETensor input, NVTETensor output, NVTEQuantizationConfig config,
                      cudaStream_t stream);

/**
 * Also writes the input's column sums to `dbias`. If the workspace's pointer is null, the call only
 * sets the shape and dtype that it needs, and looks at no address or scale.
 */
void nvte_quantize_dbias(NVTETensor input, NVTETensor output, NVTETensor dbias,
                         NVTETensor workspace, cudaStream_t stream);

/** The same for `grad` times an activation's slope at `input`. */
void nvte_quantize_dbias_dgelu(NVTETensor grad, NVTETensor input, NVTETensor output,
                               NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);
void nvte_quantize_dbias_dsilu(NVTETensor grad, NVTETensor input, NVTETensor output,
                               NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);
void nvte_quantize_dbias_drelu(NVTETensor grad, NVTETensor input, NVTETensor output,
                               NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);
void nvte_quantize_dbias_dqgelu(NVTETensor grad, NVTETensor input, NVTETensor output,
                                NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);
void nvte_quantize_dbias_dsrelu(NVTETensor grad, NVTETensor input, NVTETensor output,
                                NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);

/** Reads the rowwise data if there is any. */
void nvte_dequantize(NVTETensor input, NVTETensor output, cudaStream_t stream);

/** nvte_quantize_v2() for each pair. */
void nvte_multi_tensor_quantize(const NVTETensor* inputs, NVTETensor* outputs,
                                NVTEQuantizationConfig config, size_t count, cudaStream_t stream);

/**
 * Quantizes each run of `splits[i]` rows with the amax and into the scales of `outputs[i]`. All the
 * rowwise data follows that of the first output. `splits` is on the host.
 */
void nvte_group_nvfp4_quantize_with_amax(NVTETensor input, NVTETensor* outputs,
                                         const size_t* splits, size_t count,
                                         NVTEQuantizationConfig config, cudaStream_t stream);

/**
 * Overwrites the amax of `outputs[i]` with one for each row of its split, and the columnwise amax
 * with one for each column, where their pointers are set.
 */
void nvte_group_nvfp4_compute_amax(NVTETensor input, NVTETensor* outputs, const size_t* splits,
                                   size_t count, cudaStream_t stream);

/** For each member. NVFP4 reads the amaxes, and other modes leave them alone. */
void nvte_group_quantize(NVTEGroupedTensor input, NVTEGroupedTensor output,
                         NVTEQuantizationConfig config, cudaStream_t stream);
void nvte_group_dequantize(NVTEGroupedTensor input, NVTEGroupedTensor output, cudaStream_t stream);

/**
 * As nvte_quantize_dbias() and its family, with `dbias` of [members, N]. Last dims cannot vary.
 * With an activation, the output is per-tensor or MXFP8.
 */
void nvte_group_quantize_dbias(NVTEGroupedTensor input, NVTEGroupedTensor output,
                               NVTEGroupedTensor dbias, NVTETensor workspace,
                               NVTEQuantizationConfig config, cudaStream_t stream);
void nvte_group_quantize_dbias_dgelu(NVTEGroupedTensor grad, NVTEGroupedTensor input,
                                     NVTEGroupedTensor output, NVTEGroupedTensor dbias,
                                     NVTETensor workspace, cudaStream_t stream);
void nvte_group_quantize_dbias_dsilu(NVTEGroupedTensor grad, NVTEGroupedTensor input,
                                     NVTEGroupedTensor output, NVTEGroupedTensor dbias,
                                     NVTETensor workspace, cudaStream_t stream);
void nvte_group_quantize_dbias_drelu(NVTEGroupedTensor grad, NVTEGroupedTensor input,
                                     NVTEGroupedTensor output, NVTEGroupedTensor dbias,
                                     NVTETensor workspace, cudaStream_t stream);
void nvte_group_quantize_dbias_dqgelu(NVTEGroupedTensor grad, NVTEGroupedTensor input,
                                      NVTEGroupedTensor output, NVTEGroupedTensor dbias,
                                      NVTETensor workspace, cudaStream_t stream);
void nvte_group_quantize_dbias_dsrelu(NVTEGroupedTensor grad, NVTEGroupedTensor input,
                                      NVTEGroupedTensor output, NVTEGroupedTensor dbias,
                                      NVTETensor workspace, cudaStream_t stream);

/**
 * Always refused; the original needs Blackwell for it. nvte_group_dequantize(),
 * nvte_group_quantize() and nvte_swizzle_grouped_scaling_factors() do its three steps.
 */
void nvte_group_requantize(NVTETensor input, NVTETensor output, NVTETensor offsets,
                           NVTETensor dequantized, NVTEQuantizationConfig config,
                           cudaStream_t stream);

}  // extern "C"

#endif
