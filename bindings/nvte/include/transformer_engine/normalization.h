/** Normalization of each row. Forward outputs are as those of nvte_quantize(). */
#ifndef TILECAST_NVTE_NORMALIZATION_H
#define TILECAST_NVTE_NORMALIZATION_H

#include "transformer_engine.h"

extern "C" {

/**
 * With a workspace of no elements, these only set the shape and dtype that it needs. `mu` and
 * `rsigma` get a Float32 for each row. `sm_count` has no effect.
 */
void nvte_layernorm_fwd(NVTETensor x, NVTETensor gamma, NVTETensor beta, float epsilon,
                        NVTETensor y, NVTETensor mu, NVTETensor rsigma, NVTETensor workspace,
                        int sm_count, bool zero_centered_gamma, cudaStream_t stream);
void nvte_rmsnorm_fwd(NVTETensor x, NVTETensor gamma, float epsilon, NVTETensor y,
                      NVTETensor rsigma, NVTETensor workspace, int sm_count,
                      bool zero_centered_gamma, cudaStream_t stream);

/**
 * From `dy` and the forward call's statistics, with the same query. Nothing is quantized. Partial
 * sums lie in memory that tilecast borrows, so a graph of these has one executable at a time.
 */
void nvte_layernorm_bwd(NVTETensor dy, NVTETensor x, NVTETensor mu, NVTETensor rsigma,
                        NVTETensor gamma, NVTETensor dx, NVTETensor dgamma, NVTETensor dbeta,
                        NVTETensor workspace, int sm_count, bool zero_centered_gamma,
                        cudaStream_t stream);
void nvte_rmsnorm_bwd(NVTETensor dy, NVTETensor x, NVTETensor rsigma, NVTETensor gamma,
                      NVTETensor dx, NVTETensor dgamma, NVTETensor workspace, int sm_count,
                      bool zero_centered_gamma, cudaStream_t stream);
/** Adds `add` to `dx` before rounding. */
void nvte_rmsnorm_bwd_add(NVTETensor dy, NVTETensor x, NVTETensor add, NVTETensor rsigma,
                          NVTETensor gamma, NVTETensor dx, NVTETensor dgamma, NVTETensor workspace,
                          int sm_count, bool zero_centered_gamma, cudaStream_t stream);

/** Preferences about cuDNN, which tilecast does not use. Results do not depend on them. */
void nvte_enable_cudnn_norm_fwd(bool enable);
void nvte_enable_cudnn_norm_bwd(bool enable);
void nvte_enable_zero_centered_gamma_in_weight_dtype(bool enable);

enum class NVTE_Norm_Type { LayerNorm, RMSNorm };

}  // extern "C"

#endif
