// The kernel that turns MX or NVFP4 activations into the BF16 that a GEMM's kernel takes.
#include "runtime/gemm/gemm_call.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/scales.h"

namespace tilecast::runtime {

std::size_t dequantized_bytes(std::int64_t rows, std::int64_t k) {
  return padded_part(bytes_of(TILECAST_DTYPE_BF16, rows * k));
}

void plan_dequantization(GemmCall& gemm) {
  const NamedTensor activations = gemm.activations;
  const NamedSlot data = activations[TILECAST_SLOT_DATA];
  const NamedSlot scales = activations[TILECAST_SLOT_SCALE_INV];
  if (!has_byte_scales(activations) || data->rows == 0) return;

  // NVFP4's global scale would make the result inexact, so it is left to the epilogue.
  Job& job = gemm.dequantization.emplace();
  job.spec.operation = codegen::Operation::dequantize;
  job.spec.input = quantized_format(data);
  job.spec.output = codegen::Format::bf16;
  describe_scaling(activations, job.spec);
  job.domain = bind_domain(job.call, data, activations);
  job.bind_matrix(operands::input, data, Access::read, data, job.domain.whole);
  bind_scales(job, activations, codegen::Direction::rowwise, Access::read);
  for (const NamedSlot slot : {data, scales}) {
    gemm.call.include(Matrix(slot), Access::read, bytes_of(slot->dtype, 1));
  }

  codegen::GemmSizes& sizes = gemm.sizes;
  if (!gemm.spec.gemm.routed) sizes.source_rows = sizes.rows;
  job.domain.whole.rows = sizes.source_rows;
  job.describe_domain();
}

std::size_t GemmCall::workspace_size() const {
  if (!dequantization || empty()) return 0;
  const auto [rows, k] = dequantization->domain.whole;
  return workspace_bytes(dequantized_bytes(rows, k));
}

void GemmCall::place_dequantized(std::uint64_t address) {
  if (!dequantization) return;
  const Place place{address, sizes.k_bytes};
  dequantization->call.bind(operands::output, place);
  call.bind(operands::activations, place);
}

}  // namespace tilecast::runtime
