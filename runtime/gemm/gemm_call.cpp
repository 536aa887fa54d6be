#include "runtime/gemm/gemm_call.h"

#include "runtime/ops/checks.h"
#include "runtime/ops/fusions.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

void check_no_quantizer_options(const Config& config) {
  const char* option = first_fusion(config, true);
  if (config.hadamard) option = "hadamard";
  if (config.stochastic_rounding) option = "stochastic_rounding";
  if (config.noop != nullptr && data_of(config.noop, "config.noop")->present()) option = "noop";
  if (option != nullptr) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "config.{} is set, but is for tilecast_quantize; a GEMM's config must leave it unset",
         option);
  }
}

}  // namespace

GemmCall::GemmCall(const GemmRequest& request, bool batched) : GemmRequest(request) {
  call.bind(operands::input_factor, 1.0F);
  spec.operation = codegen::Operation::gemm;
  check_no_quantizer_options(config);
  describe_activation(spec.gemm, config);
  plan_quantization(*this, batched);
  bind_operands(*this, batched);
  bind_output(*this);
  bind_batches(*this, batched);
  bind_operand_scales(*this);
  bind_output_scales(*this);
  bind_epilogue(*this);
  leave_out_padding(*this);
  plan_dequantization(*this);
  plan_repacking(*this);
  sizes.has_claims = tables != nullptr && tables->has_claims ? 1 : 0;
}

void GemmCall::bind_vector(codegen::Operand operand, NamedSlot slot, tilecast_dtype dtype,
                           std::int64_t count, Access access) {
  check_vector(slot, dtype, count);
  call.bind_dense(operand, slot, access);
}

void GemmCall::bind_per_batch(codegen::Operand operand, NamedSlot slot) {
  spec.gemm.scalars = true;
  const bool shared = slot->elements() == 1;
  if (!shared && slot->elements() != sizes.batches && sizes.batches != 1) {
    refuse("{} has shape {}, but must be FP32 [{}], one for each batch, or [1] for all",
           slot.name(), slot.shape_text(), sizes.batches);
  }
  bind_vector(operand, slot, TILECAST_DTYPE_FP32, shared ? 1 : sizes.batches);
  if (shared) call.arguments.set_pitch(operand, 0);
}

}  // namespace tilecast::runtime
