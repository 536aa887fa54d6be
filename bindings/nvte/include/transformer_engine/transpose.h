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

}  // extern "C"

#endif
