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

/** For per-tensor FP8, MXFP8 and NVFP4. Reads the rowwise data if there is any. */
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

}  // extern "C"

#endif
