/** Activations and their gradients. Outputs are as those of nvte_quantize(). */
#ifndef TILECAST_NVTE_ACTIVATION_H
#define TILECAST_NVTE_ACTIVATION_H

#include "transformer_engine.h"

extern "C" {

enum class NVTE_Activation_Type {
  GELU,
  GEGLU,
  SILU,
  SWIGLU,
  RELU,
  REGLU,
  QGELU,
  QGEGLU,
  SRELU,
  SREGLU,
  CLAMPED_SWIGLU,
};

void nvte_gelu(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_silu(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_relu(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_qgelu(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_srelu(NVTETensor input, NVTETensor output, cudaStream_t stream);

/** `grad` times the slope at `input`. */
void nvte_dgelu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_dsilu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_drelu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_dqgelu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_dsrelu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);

/** From [M, 2H] to [M, H]: the activation of each row's first half, times its second. */
void nvte_geglu(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_swiglu(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_reglu(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_qgeglu(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_sreglu(NVTETensor input, NVTETensor output, cudaStream_t stream);

/** `grad` is [M, H], and the others [M, 2H]. */
void nvte_dgeglu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_dswiglu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_dreglu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_dqgeglu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_dsreglu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);

/** For a row [u | g] and v = min(u, limit): v * sigmoid(alpha * v) * (clamp(g, +-limit) + 1). */
void nvte_clamped_swiglu(NVTETensor input, NVTETensor output, float limit, float alpha,
                         cudaStream_t stream);
void nvte_clamped_dswiglu(NVTETensor grad, NVTETensor input, NVTETensor output, float limit,
                          float alpha, cudaStream_t stream);

}  // extern "C"

#endif
