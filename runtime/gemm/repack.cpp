#include "runtime/gemm/repack.h"

#include <algorithm>

#include "codegen/skeletons/gemm/arguments.h"
#include "codegen/skeletons/repack.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Format;
using codegen::Recipe;
using codegen::WeightOrder;

static_assert(operands::standard_scales == operands::weight_scales);

std::int64_t rows_of_matrix(NamedSlot weights) {
  check_present(weights);
  return check_weights_shape(weights, weights->shape.size() > 2);
}

Format activations_for(WeightOrder order) {
  return order == WeightOrder::for_fp8 ? Format::e4m3 : Format::bf16;
}

std::int64_t groups_in_row(NamedTensor weights) {
  const std::int64_t k = weights[TILECAST_SLOT_DATA]->width;
  return codegen::ceil_div(k, std::min(weights->group_size, k));
}

Matrix per_group(NamedSlot slot, NamedTensor weights) {
  const NamedSlot data = weights[TILECAST_SLOT_DATA];
  const std::int64_t groups = groups_in_row(weights);
  const bool same_rows =
      slot->shape.size() == 2 ||
      (slot->shape.size() == 3 && (slot->shape[0] == 1 || slot->shape[1] == data->shape.end()[-2]));
  if (!same_rows || slot->rows != data->rows || slot->width != groups) {
    refuse("{} {}, but {} of shape {} in groups of {} needs [{}, {}]", slot.name(),
           slot->present() ? "has shape " + slot.shape_text() : "is not set", data.name(),
           data.shape_text(), weights->group_size, data->rows, groups);
  }
  return Matrix(slot);
}

WeightScales bind_integer_scales(Call& call, NamedTensor weights, std::int64_t n, Access access) {
  const NamedSlot scales = weights[TILECAST_SLOT_SCALE_INV];
  if (weights->scale_layout != TILECAST_SCALES_ROW_MAJOR) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has the INT4 recipe, so it needs row-major scales",
         weights.name);
  }
  call.bind(operands::standard_scales, per_group(scales, weights), access);
  if (weights[TILECAST_SLOT_DATA]->dtype == TILECAST_DTYPE_UINT4) {
    const NamedSlot zero_points = weights[TILECAST_SLOT_ZERO_POINT];
    call.bind(operands::standard_zero_points, per_group(zero_points, weights), access);
    if (zero_points->dtype != TILECAST_DTYPE_UINT8) {
      refuse("{} is {}, but must be UINT8", zero_points.name(), dtype_name(zero_points->dtype));
    }
  }
  const std::uint64_t pitch = groups_in_row(weights) == 1 ? 0 : bytes_of(scales->dtype, 1);
  return {.batch_rows = n, .block_pitch = pitch};
}

void describe_groups(NamedTensor weights, codegen::Gemm& gemm) {
  const NamedSlot scales = weights[TILECAST_SLOT_SCALE_INV];
  const std::int64_t k = weights[TILECAST_SLOT_DATA]->width;
  const std::int64_t group = weights->group_size >= k ? codegen::record_k : weights->group_size;
  if (group != 32 && group != 64 && group != 128) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has group_size {}, but INT4 needs 32, 64, 128, or at least the width {}", weights.name,
         group, k);
  }
  check_present(scales);
  if (!is_plain(scales->dtype)) {
    refuse("{} is {}, but must be BF16, FP16 or FP32", scales.name(), dtype_name(scales->dtype));
  }
  gemm.integer_group = static_cast<std::uint8_t>(group);
  gemm.decoder_scales = static_cast<codegen::Element>(scales->dtype);
}

tilecast_buffer scales_shape(NamedSlot weights, const codegen::Gemm& gemm) {
  const std::int64_t n = rows_of_matrix(weights);
  const tilecast_dtype dtype = dtype_of(gemm.weight_scales());
  const std::int64_t bytes = repacked_scale_bytes(gemm, n, weights->width);
  return {nullptr, dtype, 2, {weights->rows / n, bytes / bytes_of(dtype, 1)}, 0};
}

void check_alike(NamedTensor input, NamedTensor output) {
  const NamedSlot from = input[TILECAST_SLOT_DATA];
  const NamedSlot to = output[TILECAST_SLOT_DATA];
  for (const NamedTensor tensor : {input, output}) check_not_grouped(tensor);
  if ((input->weight_order == WeightOrder::standard) ==
      (output->weight_order == WeightOrder::standard)) {
    refuse("{} of {} and {} has the standard weight_order, but exactly one must",
           input->weight_order == WeightOrder::standard ? "each" : "neither", input.name,
           output.name);
  }
  check_present(to);
  check_same_dtype(to, from);
  if (to->shape != from->shape) {
    refuse("{} has shape {}, but needs the shape {} of {}", to.name(), to.shape_text(),
           from.shape_text(), from.name());
  }
  if (input->recipe != output->recipe) {
    refuse("{} has the {} recipe, but needs the {} recipe of {}", output.name,
           recipe_name(output->recipe), recipe_name(input->recipe), input.name);
  }
  if (input->recipe == TILECAST_RECIPE_INT4 &&
      std::min(input->group_size, from->width) != std::min(output->group_size, from->width)) {
    refuse("{} has group_size {}, but needs the {} of {}", output.name, output->group_size,
           input->group_size, input.name);
  }
}

}  // namespace

void describe_repacked(NamedTensor weights, codegen::KernelSpec& spec) {
  const NamedSlot data = weights[TILECAST_SLOT_DATA];
  const Recipe recipe = recipe_of(weights->recipe);
  codegen::Gemm& gemm = spec.gemm;
  gemm.expanded = recipe == Recipe::tensor ? Recipe::row : recipe;
  gemm.weights = format_of(data->dtype);
  if (!has_codes(recipe, gemm.weights)) {
    refuse("{} is {}, but the {} recipe has {} codes", data.name(), dtype_name(data->dtype),
           info(recipe).label, codes_text(recipe, &tilecast_dtype_info::label));
  }
  if (!can_repack(gemm.expanded, spec.input)) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has the {} recipe, which has no order for {} activations: MX, NVFP4 and INT4 weights "
         "have one for BF16, FP16 and E4M3, and FP8 weights per tensor, per row or in 128x128 "
         "blocks for BF16 and FP16",
         weights.name, info(recipe).label, info(spec.input).label);
  }
  const NamedSlot zero_points = weights[TILECAST_SLOT_ZERO_POINT];
  if (zero_points->present() &&
      (!gemm.has_zero_points() || weights->weight_order != WeightOrder::standard)) {
    refuse("{} is set, but only UINT4 codes in the standard order have that slot",
           zero_points.name());
  }
  if (recipe == Recipe::int4) describe_groups(weights, gemm);
}

void bind_repacked_scales(Call& call, codegen::Operand operand, NamedTensor weights,
                          const codegen::Gemm& gemm, Access access) {
  const NamedSlot scales = weights[TILECAST_SLOT_SCALE_INV];
  const tilecast_buffer needed = scales_shape(weights[TILECAST_SLOT_DATA], gemm);
  if (const NamedSlot data = weights[TILECAST_SLOT_DATA]; !data->dense()) {
    refuse("{} has row_stride {}, but repacked weights are dense", data.name(), data->row_stride());
  }
  check_matrix(scales, needed.dtype, {needed.shape[0], needed.shape[1]});
  call.bind_aligned(operand, {scales, needed.shape[0], needed.shape[1], needed.shape[1]}, access,
                    16);
}

void prepare_repack(Job& job, NamedTensor standard, Format activations, bool restores) {
  const NamedSlot data = standard[TILECAST_SLOT_DATA];
  const std::int64_t n = rows_of_matrix(data);
  const Access access = restores ? Access::write : Access::read;
  job.spec.operation = codegen::Operation::repack;
  job.spec.input = activations == Format::fp16 ? Format::bf16 : activations;
  job.spec.gemm.restores = restores;
  describe_repacked(standard, job.spec);
  job.domain.whole = {data->rows, 1};
  bind_operand(job.call, restores ? operands::output : operands::input, data, access);
  const Recipe recipe = recipe_of(standard->recipe);
  const auto bind = recipe == Recipe::int4    ? bind_integer_scales
                    : has_byte_scales(recipe) ? bind_byte_weight_scales
                                              : bind_fp8_weight_scales;
  const WeightScales scales = bind(job.call, standard, n, access);
  for (const auto& [operand, number] : {std::pair{operands::weight_rows, n},
                                        {operands::weight_width, data->width},
                                        {operands::scale_batch_rows, scales.batch_rows},
                                        {operands::scale_rows, scales.rows_each},
                                        {operands::scale_tile_rows, scales.tile_rows}}) {
    job.call.bind(operand, static_cast<std::uint32_t>(number));
  }
  job.call.arguments.set_pitch(operands::scale_blocks, scales.block_pitch);
}

std::size_t repacked_bytes(NamedTensor weights, Format activations) {
  const NamedSlot data = weights[TILECAST_SLOT_DATA];
  codegen::KernelSpec spec;
  spec.input = activations;
  describe_repacked(weights, spec);
  const tilecast_buffer scales = scales_shape(data, spec.gemm);
  return padded_part(bytes_of(data->dtype, data->elements())) +
         padded_part(bytes_of(scales.dtype, scales.shape[0] * scales.shape[1]));
}

void repack(NamedTensor input, NamedTensor output, tilecast_stream stream) {
  check_present(input[TILECAST_SLOT_DATA]);
  check_alike(input, output);
  const bool restores = output->weight_order == WeightOrder::standard;
  const NamedTensor repacked = restores ? input : output;
  const Access access = restores ? Access::read : Access::write;
  Job job;
  prepare_repack(job, restores ? output : input, activations_for(repacked->weight_order), restores);
  bind_operand(job.call, restores ? operands::input : operands::output,
               repacked[TILECAST_SLOT_DATA], access);
  bind_repacked_scales(job.call, operands::records, repacked, job.spec.gemm, access);
  launch(job, stream);
}

tilecast_buffer repacked_scales(NamedTensor weights) {
  const NamedSlot data = weights[TILECAST_SLOT_DATA];
  check_present(data);
  codegen::KernelSpec spec;
  describe_repacked(weights, spec);
  return scales_shape(data, spec.gemm);
}

}  // namespace tilecast::runtime
