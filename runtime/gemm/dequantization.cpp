// The kernel that turns MX or NVFP4 activations into the BF16 that a product's kernel takes.
#include <bit>

#include "runtime/gemm/product.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/scales.h"
#include "runtime/ops/workspace.h"

namespace tilecast::runtime {

std::size_t dequantized_bytes(std::int64_t rows, std::int64_t k) {
  return padded_part(bytes_of(TILECAST_DTYPE_BF16, rows * k));
}

void plan_dequantization(Product& product) {
  using codegen::Operand;
  const NamedTensor activations = product.activations;
  const NamedSlot data = activations[TILECAST_SLOT_DATA];
  const NamedSlot scales = activations[TILECAST_SLOT_SCALE_INV];
  if (!has_byte_scales(activations) || data->rows == 0) return;

  // NVFP4's global scale would make the result inexact, so it is left to the epilogue.
  Job& job = product.dequantization.emplace();
  job.spec.operation = codegen::Operation::dequantize;
  job.spec.input = quantized_format(data);
  job.spec.output = codegen::Format::bf16;
  describe_scaling(activations, job.spec);
  job.domain = bind_domain(job.call, data, activations);
  job.bind_matrix(Operand::input, data, Access::read, data, job.domain.whole);
  bind_scales(job, activations, codegen::Direction::rowwise, Access::read);
  for (const NamedSlot slot : {data, scales}) {
    product.call.include(Matrix(slot), Access::read, bytes_of(slot->dtype, 1));
  }

  codegen::GemmArguments& arguments = product.arguments;
  if (!product.spec.gemm.routed) arguments.source_rows = arguments.rows;
  job.domain.whole.rows = arguments.source_rows;
  job.describe_domain();
}

std::size_t Product::workspace_size() const {
  if (!dequantization || empty()) return 0;
  const auto [rows, k] = dequantization->domain.whole;
  return workspace_bytes(dequantized_bytes(rows, k));
}

void Product::place_dequantized(const void* memory) {
  if (!dequantization) return;
  const Place place{std::bit_cast<std::uintptr_t>(memory), arguments.k_bytes};
  dequantization->call.bind(codegen::Operand::output, place);
  arguments.activations = {place.address, place.pitch};
}

}  // namespace tilecast::runtime
