// What a config does to a GEMM's accumulator.
#include "runtime/gemm/gemm_call.h"
#include "runtime/gemm/programs.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

void bind_vectors(GemmCall& gemm) {
  const Config& config = gemm.config;
  codegen::Gemm& kernel = gemm.spec.gemm;
  const tile::Extents channels{gemm.sizes.batches, gemm.sizes.n};
  if (config.token_scales != nullptr && gemm.sizes.source_rows != 0) {
    const NamedSlot scales = data_of(config.token_scales, "config.token_scales");
    kernel.token_scales = vector_format(scales);
    check_per_row(scales, scales->dtype, gemm.activations[TILECAST_SLOT_DATA]);
    gemm.call.bind_dense(operands::token_scales, scales, Access::read);
  }
  if (config.channel_scales != nullptr) {
    kernel.channel_scales = true;
    const NamedSlot scales = data_of(config.channel_scales, "config.channel_scales");
    check_matrix(scales, TILECAST_DTYPE_FP32, channels);
    gemm.call.bind_dense(operands::channel_scales, scales, Access::read);
  }
  if (config.bias != nullptr) {
    const NamedSlot bias = data_of(config.bias, "config.bias");
    kernel.bias = vector_format(bias);
    check_bias(bias, channels);
    gemm.call.bind_dense(operands::bias, bias, Access::read);
  }
}

void bind_gate(GemmCall& gemm) {
  const Config& config = gemm.config;
  codegen::Gemm& kernel = gemm.spec.gemm;
  const bool up_first = config.gate_layout == TILECAST_GATE_INTERLEAVED_UP_FIRST ||
                        config.gate_layout == TILECAST_GATE_HALVES_UP_FIRST;
  kernel.interleaved = config.gate_is_interleaved();
  codegen::GemmSizes& sizes = gemm.sizes;
  (up_first ? sizes.gate_row : sizes.up_row) = kernel.interleaved ? 1 : sizes.width;
}

void bind_swiglu_numbers(GemmCall& gemm) {
  const Config& config = gemm.config;
  const codegen::Gemm& kernel = gemm.spec.gemm;
  const bool has_epilogue = epilogue_of(config) != nullptr;
  if (kernel.activation == codegen::Activation::none && !has_epilogue) return;
  for (const auto& [operand, tensor, name] :
       {std::tuple{operands::swiglu_limit, config.swiglu_limit, "config.swiglu_limit"},
        {operands::gate_scale, config.gate_scale, "config.gate_scale"},
        {operands::swiglu_alpha, config.swiglu_alpha, "config.swiglu_alpha"},
        {operands::swiglu_beta, config.swiglu_beta, "config.swiglu_beta"}}) {
    if (tensor == nullptr) continue;
    if (has_epilogue) refuse("{} is set, but is for SwiGLU; pass it to the epilogue", name);
    if (!kernel.is_swiglu()) {
      refuse("{} is set, but is for SwiGLU, which is gated silu, not {}{}", name,
             kernel.gated ? "gated " : "", info(kernel.activation).name);
    }
    gemm.bind_per_batch(operand, data_of(tensor, name));
  }
}

}  // namespace

codegen::Vector vector_format(NamedSlot slot) {
  return static_cast<codegen::Vector>(plain_format(slot));
}

void describe_activation(codegen::Gemm& kernel, const Config& config) {
  using codegen::Activation;
  kernel.activation = static_cast<Activation>(config.activation);
  if (const codegen::UserProgram* epilogue = epilogue_of(config)) {
    if (config.swiglu || kernel.activation != Activation::none) {
      refuse("config.{} is set, but the config has an epilogue, which takes its place",
             config.swiglu ? "swiglu" : "activation");
    }
    kernel.gated = epilogue->views[1].supplied == codegen::Supplied::accumulator;
    if (config.gated && !kernel.gated) {
      refuse("config.gated is set, but the epilogue has only one accumulator");
    }
    return;
  }
  if (config.swiglu) {
    if (kernel.activation != Activation::none && kernel.activation != Activation::silu) {
      refuse("config.swiglu is set, but config.activation is {}; set config.gated in its place",
             info(kernel.activation).name);
    }
    kernel.activation = Activation::silu;
  }
  kernel.gated = config.swiglu || config.gated || info(kernel.activation).always_gated != 0;
  if (kernel.gated && kernel.activation == Activation::none) {
    refuse("config.gated is set, but needs config.activation");
  }
}

void bind_epilogue(GemmCall& gemm) {
  const Config& config = gemm.config;
  bind_vectors(gemm);
  if (gemm.spec.gemm.gated) bind_gate(gemm);
  bind_swiglu_numbers(gemm);
  if (epilogue_of(config) != nullptr) {
    bind_epilogue_arguments(gemm);
  } else {
    gemm.call.bind(operands::alpha, config.activation_alpha());
    gemm.call.bind(operands::limit, config.activation_limit());
  }
  if (config.result_scale != nullptr) {
    gemm.bind_per_batch(operands::result_scale,
                        data_of(config.result_scale, "config.result_scale"));
  }
  gemm.spec.gemm.accumulate = config.accumulate;
  if (config.accumulate && is_quantized(gemm.spec.output)) {
    refuse("config.accumulate is set, so {} must be FP32, FP16 or BF16, but is {}",
           gemm.output[TILECAST_SLOT_DATA].name(), info(gemm.spec.output).label);
  }
}

}  // namespace tilecast::runtime
