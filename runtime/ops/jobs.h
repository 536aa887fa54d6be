// The halves of the operations that plain tensors and lists share: checking one pair of tensors,
// and choosing the kernels. The scales of an empty job are not checked.
#pragma once

#include "runtime/ops/job.h"

namespace tilecast::runtime {

void prepare_quantize(Job& job, NamedTensor input, NamedTensor output, const Config& config);
void prepare_dequantize(Job& job, NamedTensor input, NamedTensor output);
void prepare_amax(Job& job, NamedTensor input, NamedTensor output, const Config& config);

/// Binds the amax slots of `output` that are set, and notes them in the spec.
void bind_amaxes(Job& job, NamedTensor output, Access access);

/// Whether a job with no elements still has amaxes to clear.
inline bool clears_only(const Job& job) {
  return job.empty() && (job.spec.amax || job.spec.columnwise_amax);
}

/// The kernel that zeroes the amaxes of `spec`.
codegen::KernelSpec clear_kernel(const codegen::KernelSpec& spec);

/// Adds the two kernels that overwrite the amaxes of `spec`.
void add_amax_kernels(Plan& plan, const Job& job, const codegen::KernelSpec& spec);
/// Adds the kernels of a quantization, all but the bias gradient's sum.
void add_quantize_kernels(Plan& plan, const Job& job, const codegen::KernelSpec& spec);
/// What a quantization needs, as a caller must supply it.
std::size_t workspace_size(const Job& job);

}  // namespace tilecast::runtime
