/** Transposes, alone and with the casts of cast.h. Columnwise data is the [N, M] transpose. */
#ifndef TILECAST_NVTE_TRANSPOSE_H
#define TILECAST_NVTE_TRANSPOSE_H

#include "transformer_engine.h"

extern "C" {

void nvte_cast_transpose(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_multi_cast_transpose(size_t count, const NVTETensor* inputs, NVTETensor* outputs,
                               cudaStream_t stream);

/** As nvte_quantize_dbias() and its family, the workspace too. */
void nvte_cast_transpose_dbias(NVTETensor input, NVTETensor output, NVTETensor dbias,
                               NVTETensor workspace, cudaStream_t stream);
void nvte_cast_transpose_dbias_dgelu(NVTETensor grad, NVTETensor input, NVTETensor output,
                                     NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);
void nvte_cast_transpose_dbias_dsilu(NVTETensor grad, NVTETensor input, NVTETensor output,
                                     NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);
void nvte_cast_transpose_dbias_drelu(NVTETensor grad, NVTETensor input, NVTETensor output,
                                     NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);
void nvte_cast_transpose_dbias_dqgelu(NVTETensor grad, NVTETensor input, NVTETensor output,
                                      NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);
void nvte_cast_transpose_dbias_dsrelu(NVTETensor grad, NVTETensor input, NVTETensor output,
                                      NVTETensor dbias, NVTETensor workspace, cudaStream_t stream);

/** As nvte_dgeglu() and its family. */
void nvte_dgeglu_cast_transpose(NVTETensor grad, NVTETensor input, NVTETensor output,
                                cudaStream_t stream);
void nvte_dswiglu_cast_transpose(NVTETensor grad, NVTETensor input, NVTETensor output,
                                 cudaStream_t stream);
void nvte_dreglu_cast_transpose(NVTETensor grad, NVTETensor input, NVTETensor output,
                                cudaStream_t stream);
void nvte_dqgeglu_cast_transpose(NVTETensor grad, NVTETensor input, NVTETensor output,
                                 cudaStream_t stream);
void nvte_dsreglu_cast_transpose(NVTETensor grad, NVTETensor input, NVTETensor output,
                                 cudaStream_t stream);

/** Into the output's rowwise data, in the same dtype. Scales are not touched. */
void nvte_transpose(NVTETensor input, NVTETensor output, cudaStream_t stream);

/**
 * Also writes to `dbias` the column sums of the FP8 input times the output's inverse scale. The
 * workspace is as that of nvte_quantize_dbias().
 */
void nvte_fp8_transpose_dbias(NVTETensor input, NVTETensor output, NVTETensor dbias,
                              NVTETensor workspace, cudaStream_t stream);

/** From [a, b, ...] to [b, a, ...]. */
void nvte_swap_first_dims(NVTETensor input, NVTETensor output, cudaStream_t stream);

/** FP4 codes that are declared as bytes, from [M, K / 2] to [K, M / 2]. */
void nvte_nvfp4_data_transpose(NVTETensor input, NVTETensor output, cudaStream_t stream);

/**
 * From the rowwise scales of `m_tiles` x `k_tiles` blocks of 16x16 to the columnwise ones. The
 * output's further rows get zeros, and its further columns are not touched.
 */
void nvte_nvfp4_scale_transpose(NVTETensor input, NVTETensor output, size_t m_tiles, size_t k_tiles,
                                cudaStream_t stream);

}  // extern "C"

#endif
