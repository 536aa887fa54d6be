#include "runtime/gemm/product.h"

#include <cstddef>
#include <cstring>

#include "runtime/ops/checks.h"
#include "runtime/ops/fusions.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

void check_no_quantizer_options(const Config& config) {
  const char* option = first_fusion(config);
  if (config.hadamard) option = "hadamard";
  if (config.stochastic_rounding) option = "stochastic_rounding";
  if (config.noop != nullptr && data_of(config.noop, "config.noop")->present()) option = "noop";
  if (option != nullptr) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "config.{} is set, but is for tilecast_quantize; a product's config must leave it unset",
         option);
  }
}

}  // namespace

Product::Product(const ProductRequest& request, bool batched) : ProductRequest(request) {
  // The batches' ends are most of the structure, and only a launch that uses them fills them in.
  std::memset(&arguments, 0, offsetof(codegen::GemmArguments, batch_ends));
  arguments.input_factor = 1;
  spec.operation = codegen::Operation::gemm;
  check_no_quantizer_options(config);
  bind_operands(*this, batched);
  bind_output(*this);
  bind_batches(*this, batched);
  bind_operand_scales(*this);
  bind_output_scales(*this);
  bind_epilogue(*this);
  plan_dequantization(*this);
}

std::uint64_t Product::bind_dense(NamedSlot slot, Access access) {
  const std::int64_t count = slot->elements();
  return call.include(Matrix(slot, 1, count, count), access, bytes_of(slot->dtype, 1)).address;
}

std::uint64_t Product::bind_vector(NamedSlot slot, tilecast_dtype dtype, std::int64_t count,
                                   Access access) {
  check_vector(slot, dtype, count);
  return bind_dense(slot, access);
}

codegen::Strided Product::bind_per_batch(NamedSlot slot) {
  spec.gemm.scalars = true;
  const bool shared = slot->elements() == 1;
  if (!shared && slot->elements() != arguments.batches && arguments.batches != 1) {
    refuse("{} has shape {}, but must be FP32 [{}], one for each batch, or [1] for all",
           slot.name(), slot.shape_text(), arguments.batches);
  }
  return {bind_vector(slot, TILECAST_DTYPE_FP32, shared ? 1 : arguments.batches),
          shared ? 0 : sizeof(float)};
}

}  // namespace tilecast::runtime
