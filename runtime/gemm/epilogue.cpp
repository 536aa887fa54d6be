// What a config does to a product's sums.
#include "runtime/gemm/product.h"
#include "runtime/ops/checks.h"

namespace tilecast::runtime {
namespace {

using codegen::Strided;

/// Vectors follow the order of the plain formats, after `none`.
codegen::Vector vector_format(NamedSlot slot) {
  return static_cast<codegen::Vector>(static_cast<int>(plain_format(slot)) + 1);
}

Strided bind_factor(Product& product, tilecast_tensor tensor, const char* name) {
  return tensor == nullptr ? Strided{} : product.bind_per_batch(data_of(tensor, name));
}

void bind_vectors(Product& product) {
  const Config& config = product.config;
  codegen::GemmArguments& arguments = product.arguments;
  codegen::Gemm& gemm = product.spec.gemm;
  const tile::Extents channels{arguments.batches, arguments.n};
  if (config.token_scales != nullptr && arguments.source_rows != 0) {
    const NamedSlot scales = data_of(config.token_scales, "config.token_scales");
    gemm.token_scales = vector_format(scales);
    check_per_row(scales, scales->dtype, product.activations[TILECAST_SLOT_DATA]);
    arguments.token_scales = {product.bind_dense(scales),
                              static_cast<std::uint64_t>(bytes_of(scales->dtype, 1))};
  }
  if (config.channel_scales != nullptr) {
    gemm.channel_scales = true;
    const NamedSlot scales = data_of(config.channel_scales, "config.channel_scales");
    check_matrix(scales, TILECAST_DTYPE_FP32, channels);
    arguments.channel_scales = product.bind_dense(scales);
  }
  if (config.bias != nullptr) {
    const NamedSlot bias = data_of(config.bias, "config.bias");
    gemm.bias = vector_format(bias);
    check_bias(bias, channels);
    arguments.bias = product.bind_dense(bias);
  }
}

void bind_swiglu(Product& product) {
  const Config& config = product.config;
  codegen::GemmArguments& arguments = product.arguments;
  const bool interleaved = config.gate_layout == TILECAST_GATE_INTERLEAVED_UP_FIRST ||
                           config.gate_layout == TILECAST_GATE_INTERLEAVED_GATE_FIRST;
  const bool up_first = config.gate_layout == TILECAST_GATE_INTERLEAVED_UP_FIRST ||
                        config.gate_layout == TILECAST_GATE_HALVES_UP_FIRST;
  product.spec.gemm.swiglu = true;
  product.spec.gemm.interleaved = interleaved;
  (up_first ? arguments.gate_row : arguments.up_row) = interleaved ? 1 : arguments.width;
  arguments.limit = bind_factor(product, config.swiglu_limit, "config.swiglu_limit");
  arguments.gate_scale = bind_factor(product, config.gate_scale, "config.gate_scale");
  arguments.alpha = bind_factor(product, config.swiglu_alpha, "config.swiglu_alpha");
  arguments.beta = bind_factor(product, config.swiglu_beta, "config.swiglu_beta");
}

}  // namespace

void bind_epilogue(Product& product) {
  bind_vectors(product);
  if (product.config.swiglu) bind_swiglu(product);
  product.arguments.result_scale =
      bind_factor(product, product.config.result_scale, "config.result_scale");
}

}  // namespace tilecast::runtime
