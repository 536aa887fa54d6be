// The kernels that turn operands into what a GEMM's kernel takes: MX or NVFP4 activations into
// BF16, and weights into its order.
#include "codegen/skeletons/repack.h"
#include "runtime/gemm/gemm_call.h"
#include "runtime/gemm/repack.h"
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

void plan_repacking(GemmCall& gemm) {
  if (!gemm.spec.gemm.repacked || !repacks_first(gemm.weights, gemm.spec.input)) return;
  prepare_repack(gemm.repacking.emplace(), gemm.weights, gemm.spec.input, false);
  // Scales in the padding must not count among a row's largest.
  gemm.repacking->call.bind(operands::weight_width, static_cast<std::uint32_t>(gemm.valid_k()));
  for (const tilecast_slot which : {TILECAST_SLOT_SCALE_INV, TILECAST_SLOT_ZERO_POINT}) {
    const NamedSlot slot = gemm.weights[which];
    gemm.call.include(Matrix(slot), Access::read, bytes_of(slot->dtype, 1));
  }
}

std::size_t GemmCall::workspace_size() const {
  if (empty()) return 0;
  const auto [rows, k] = dequantization ? dequantization->domain.whole : tile::Extents{0, 0};
  return workspace_bytes((quantization ? quantization->memory.bytes : 0) +
                         dequantized_bytes(rows, k) +
                         (repacking ? repacked_bytes(weights, spec.input) : 0));
}

void GemmCall::place_converted(std::uint64_t address) {
  const NamedSlot codes = weights[TILECAST_SLOT_DATA];
  if (quantization) address += quantization->memory.bytes;
  if (dequantization) {
    const Place place{address,
                      static_cast<std::uint64_t>(bytes_of(TILECAST_DTYPE_BF16, codes->width))};
    dequantization->call.bind(operands::output, place);
    call.bind(operands::activations, place);
    address += dequantized_bytes(dequantization->domain.whole.rows, codes->width);
  }
  if (!repacking) return;
  const Place rows{address, static_cast<std::uint64_t>(bytes_of(codes->dtype, valid_k()))};
  const Place records{
      address + padded_part(rows.pitch * codes->rows),
      static_cast<std::uint64_t>(repacked_scale_bytes(spec.gemm, sizes.n, valid_k()))};
  repacking->call.bind(operands::output, rows);
  repacking->call.bind(operands::records, records);
  call.bind(operands::weights, rows);
  call.bind(operands::weight_scales, records);
}

}  // namespace tilecast::runtime
