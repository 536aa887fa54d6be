/** Activations and their gradients. Outputs are as those of nvte_quantize(). */
#ifndef TILECAST_NVTE_ACTIVATION_H
#define TILECAST_NVTE_ACTIVATION_H

#include "transformer_engine.h"

extern "C" {

enum class NVTE_Activation_Type {
  GELU,
  GEGLU,
  GLU,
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

/** The same with `offset` in place of the 1. Each set of numbers has a kernel of its own. */
void nvte_clamped_swiglu_v2(NVTETensor input, NVTETensor output, float limit, float alpha,
                            float offset, cudaStream_t stream);
void nvte_clamped_dswiglu_v2(NVTETensor grad, NVTETensor input, NVTETensor output, float limit,
                             float alpha, float offset, cudaStream_t stream);

/** sigmoid(u) * g. This, and any offset but 1, takes per-tensor and MXFP8 outputs only. */
void nvte_glu(NVTETensor input, NVTETensor output, cudaStream_t stream);
void nvte_dglu(NVTETensor grad, NVTETensor input, NVTETensor output, cudaStream_t stream);

/** beta1 * tanh(u / beta1) * sigmoid(u) * beta2 * tanh(g / beta2), for finite betas above 0. */
void nvte_situglu(NVTETensor input, NVTETensor output, float beta1, float beta2,
                  cudaStream_t stream);
void nvte_dsituglu(NVTETensor grad, NVTETensor input, NVTETensor output, float beta1, float beta2,
                   cudaStream_t stream);

/*
 * An activation times one of `scales` for each row, with no quantizing. Unless `interleave` is 0,
 * a row has that many elements of u, then as many of g, and so on. `grad_scales` may be null.
 */

void nvte_scaled_srelu(NVTETensor input, NVTETensor scales, NVTETensor output, cudaStream_t stream);
void nvte_scaled_dsrelu(NVTETensor grad, NVTETensor input, NVTETensor scales, NVTETensor grad_input,
                        NVTETensor grad_scales, cudaStream_t stream);
void nvte_scaled_swiglu(NVTETensor input, NVTETensor scales, NVTETensor output, int64_t interleave,
                        cudaStream_t stream);
void nvte_scaled_dswiglu(NVTETensor grad, NVTETensor input, NVTETensor scales,
                         NVTETensor grad_input, NVTETensor grad_scales, int64_t interleave,
                         cudaStream_t stream);
void nvte_scaled_situglu(NVTETensor input, NVTETensor scales, NVTETensor output, float beta1,
                         float beta2, int64_t interleave, cudaStream_t stream);
void nvte_scaled_dsituglu(NVTETensor grad, NVTETensor input, NVTETensor scales,
                          NVTETensor grad_input, NVTETensor grad_scales, float beta1, float beta2,
                          int64_t interleave, cudaStream_t stream);
void nvte_scaled_clamped_swiglu(NVTETensor input, NVTETensor scales, NVTETensor output, float limit,
                                float alpha, float offset, int64_t interleave, cudaStream_t stream);
void nvte_scaled_clamped_dswiglu(NVTETensor grad, NVTETensor input, NVTETensor scales,
                                 NVTETensor grad_input, NVTETensor grad_scales, float limit,
                                 float alpha, float offset, int64_t interleave,
                                 cudaStream_t stream);

/** For each member, into per-tensor or MXFP8 outputs. */
void nvte_group_gelu(NVTEGroupedTensor input, NVTEGroupedTensor output, cudaStream_t stream);
void nvte_group_silu(NVTEGroupedTensor input, NVTEGroupedTensor output, cudaStream_t stream);
void nvte_group_relu(NVTEGroupedTensor input, NVTEGroupedTensor output, cudaStream_t stream);
void nvte_group_qgelu(NVTEGroupedTensor input, NVTEGroupedTensor output, cudaStream_t stream);
void nvte_group_srelu(NVTEGroupedTensor input, NVTEGroupedTensor output, cudaStream_t stream);
void nvte_group_dgelu(NVTEGroupedTensor grad, NVTEGroupedTensor input, NVTEGroupedTensor output,
                      cudaStream_t stream);
void nvte_group_dsilu(NVTEGroupedTensor grad, NVTEGroupedTensor input, NVTEGroupedTensor output,
                      cudaStream_t stream);
void nvte_group_drelu(NVTEGroupedTensor grad, NVTEGroupedTensor input, NVTEGroupedTensor output,
                      cudaStream_t stream);
void nvte_group_dqgelu(NVTEGroupedTensor grad, NVTEGroupedTensor input, NVTEGroupedTensor output,
                       cudaStream_t stream);
void nvte_group_dsrelu(NVTEGroupedTensor grad, NVTEGroupedTensor input, NVTEGroupedTensor output,
                       cudaStream_t stream);

/**
 * From [M, 2H] to MXFP8 of [M, H], with one of `scales` for each row. All M rows are written, also
 * those past the last member. Last dims cannot vary, and swizzled scales need one member of M rows.
 */
void nvte_group_scaled_swiglu(NVTEGroupedTensor input, NVTETensor scales, NVTEGroupedTensor output,
                              cudaStream_t stream);
void nvte_group_scaled_clamped_swiglu(NVTEGroupedTensor input, NVTETensor scales,
                                      NVTEGroupedTensor output, float limit, float alpha,
                                      float offset, cudaStream_t stream);

}  // extern "C"

#endif
