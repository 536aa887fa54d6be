// Weights between the standard order and a GEMM's own.
#pragma once

#include <cstdint>

#include "runtime/ops/job.h"

namespace tilecast::runtime {

/// Refuses weights that are not [n, k] or [batches, n, k] as `batched` says. Returns n.
std::int64_t check_weights_shape(NamedSlot weights, bool batched, bool transposed = false);

/// Binds the rows of activations or weights, which start at multiples of 16 bytes.
void bind_operand(Call& call, codegen::Operand operand, NamedSlot data,
                  Access access = Access::read);

/// How the standard scales of weights lie, beside the place of operands::weight_scales.
struct WeightScales {
  std::int64_t batch_rows = 0;  ///< Rows of scales from one batch to the next.
  std::int64_t rows_each = 1;   ///< Rows of weights that share a row of scales.
  std::int64_t tile_rows = 1;   ///< 8 or 128 if they are swizzled.
  std::uint64_t block_pitch = 0;
};

/// These bind the scales of weights with `n` rows in each batch: MX or NVFP4, and FP8.
WeightScales bind_byte_weight_scales(Call& call, NamedTensor weights, std::int64_t n,
                                     Access access);
WeightScales bind_fp8_weight_scales(Call& call, NamedTensor weights, std::int64_t n, Access access);

/// Sets the spec's fields for weights that are or will be repacked for its input.
void describe_repacked(NamedTensor weights, codegen::KernelSpec& spec);

/// Binds the scales of weights that are repacked, and that `gemm` describes.
void bind_repacked_scales(Call& call, codegen::Operand operand, NamedTensor weights,
                          const codegen::Gemm& gemm, Access access);

/// INT4's group as a spec has it. A row that is one group repeats its scale in each record.
std::uint8_t recorded_group(std::int64_t group_size, std::int64_t k);

/// The kernel that repacks the weights of this GEMM.
codegen::KernelSpec repack_spec(const codegen::KernelSpec& gemm);

struct WeightSizes {
  std::int64_t rows;  ///< Of all experts.
  std::int64_t n;
  std::int64_t k;
};

/// Gives a repacking job its domain and scalars.
void describe_repack_sizes(Job& job, const WeightSizes& sizes, const WeightScales& scales);

/// Binds the standard side of repacking for `activations`, or of restoring from that.
void prepare_repack(Job& job, NamedTensor standard, codegen::Format activations, bool restores);

/// The part of a workspace that weights take once a call has repacked them.
std::size_t repacked_bytes(NamedTensor weights, codegen::Format activations);

void repack(NamedTensor input, NamedTensor output, tilecast_stream stream);
tilecast_buffer repacked_scales(NamedTensor weights);

}  // namespace tilecast::runtime
