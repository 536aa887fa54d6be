#include "runtime/gemm/repack.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "codegen/skeletons/gemm/arguments.h"
#include "codegen/skeletons/repack.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Format;
using codegen::Recipe;
using codegen::WeightOrder;

static_assert(operands::standard_scales == operands::weight_scales);

std::int64_t rows_of_matrix(NamedSlot weights) {
  check_present(weights);
  const std::size_t rank = weights->shape.size();
  if (rank != 2 && rank != 3) {
    refuse("{} has shape {}, but must be [n, k] or [experts, n, k]", weights.name(),
           weights.shape_text());
  }
  return check_weights_shape(weights, rank == 3);
}

Format activations_for(WeightOrder order) {
  return order == WeightOrder::for_fp8 ? Format::e4m3 : Format::bf16;
}

/// Checks the scales and zero points as the quantizer would.
WeightScales bind_integer_scales(Call& call, NamedTensor weights, std::int64_t n, Access access) {
  const NamedSlot data = weights[TILECAST_SLOT_DATA];
  const NamedSlot scales = weights[TILECAST_SLOT_SCALE_INV];
  Job job;
  describe_scaling(weights, job.spec);
  job.domain.whole = {data->rows, data->width};
  bind_scales(job, weights, codegen::Direction::rowwise, access);
  for (const auto& [slot, checked, operand] :
       {std::tuple{scales, operands::scale_inv, operands::standard_scales},
        {weights[TILECAST_SLOT_ZERO_POINT], operands::zero_point,
         operands::standard_zero_points}}) {
    call.bind(operand, slot, access);
    call.bind(operand, job.call.place(checked));
  }
  const std::uint64_t pitch = weights->group_size >= data->width ? 0 : bytes_of(scales->dtype, 1);
  return {.batch_rows = n, .block_pitch = pitch};
}

void describe_groups(NamedTensor weights, codegen::Gemm& gemm) {
  codegen::KernelSpec scaling;
  describe_scaling(weights, scaling);
  gemm.integer_group = recorded_group(weights->group_size, weights[TILECAST_SLOT_DATA]->width);
  gemm.decoder_scales = static_cast<codegen::Element>(scaling.integer_scales);
}

void check_zero_points(NamedTensor weights) {
  const NamedSlot zero_points = weights[TILECAST_SLOT_ZERO_POINT];
  if (weights->weight_order == WeightOrder::standard || !zero_points->present()) return;
  refuse("{} is set, but repacked weights have their zero points in scale_inv: empty the slot",
         zero_points.name());
}

/// Only the device knows whether the experts' scales are equal, or are 1.
void check_room_for_scales(NamedTensor restored, std::int64_t experts) {
  const NamedSlot scales = restored[TILECAST_SLOT_SCALE_INV];
  if (restored->recipe != TILECAST_RECIPE_PER_TENSOR || scales->elements() == experts) return;
  refuse("{} {}, but must be FP32 [{}], as each repacked matrix has a scale of its own",
         scales.name(), scales->present() ? "has shape " + scales.shape_text() : "is not set",
         experts);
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
  for (const NamedTensor tensor : {input, output}) {
    check_not_grouped(tensor);
    check_zero_points(tensor);
  }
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
  gemm.weights = quantized_format(data);
  if (!can_repack(gemm.expanded, spec.input)) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has the {} recipe, which has no order for {} activations: MX, NVFP4 and INT4 weights "
         "have one for BF16, FP16 and E4M3, and FP8 weights per tensor, per row or in 128x128 "
         "blocks for BF16 and FP16",
         weights.name, info(recipe).label, info(spec.input).label);
  }
  check_zero_points(weights);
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

std::uint8_t recorded_group(std::int64_t group_size, std::int64_t k) {
  return static_cast<std::uint8_t>(group_size >= k ? codegen::record_k : group_size);
}

codegen::KernelSpec repack_spec(const codegen::KernelSpec& gemm) {
  codegen::KernelSpec spec = gemm;
  spec.operation = codegen::Operation::repack;
  return codegen::resolve_repack(spec);
}

void describe_repack_sizes(Job& job, const WeightSizes& sizes, const WeightScales& scales) {
  job.domain.whole = {sizes.rows, 1};
  for (const auto& [operand, number] : {std::pair{operands::weight_rows, sizes.n},
                                        {operands::weight_width, sizes.k},
                                        {operands::scale_batch_rows, scales.batch_rows},
                                        {operands::scale_rows, scales.rows_each},
                                        {operands::scale_tile_rows, scales.tile_rows}}) {
    job.call.bind(operand, static_cast<std::uint32_t>(number));
  }
  job.call.arguments.set_pitch(operands::scale_blocks, scales.block_pitch);
}

void prepare_repack(Job& job, NamedTensor standard, Format activations, bool restores) {
  const NamedSlot data = standard[TILECAST_SLOT_DATA];
  const std::int64_t n = rows_of_matrix(data);
  const Access access = restores ? Access::write : Access::read;
  job.spec.operation = codegen::Operation::repack;
  job.spec.input = activations == Format::fp16 ? Format::bf16 : activations;
  job.spec.gemm.restores = restores;
  describe_repacked(standard, job.spec);
  bind_operand(job.call, restores ? operands::output : operands::input, data, access);
  const Recipe recipe = recipe_of(standard->recipe);
  const auto bind = recipe == Recipe::int4    ? bind_integer_scales
                    : has_byte_scales(recipe) ? bind_byte_weight_scales
                                              : bind_fp8_weight_scales;
  describe_repack_sizes(job, {data->rows, n, data->width}, bind(job.call, standard, n, access));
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

  Plan plan;
  if (restores) {
    const NamedSlot data = output[TILECAST_SLOT_DATA];
    check_room_for_scales(output, data->rows / rows_of_matrix(data));
    // The kernel leaves out the padding, which quantizing zeroes.
    if (output->scale_layout != TILECAST_SCALES_ROW_MAJOR) {
      const NamedSlot scales = output[TILECAST_SLOT_SCALE_INV];
      plan.add_fill({Matrix(scales).address(),
                     static_cast<std::uint64_t>(bytes_of(scales->dtype, scales->row_stride()))},
                    scales->rows, bytes_of(scales->dtype, scales->width), job.call);
    }
  }
  add_step(plan, job);
  run(plan, job.call.device(stream), stream);
}

tilecast_buffer repacked_scales(NamedTensor weights) {
  const NamedSlot data = weights[TILECAST_SLOT_DATA];
  check_present(data);
  codegen::KernelSpec spec;
  describe_repacked(weights, spec);
  return scales_shape(data, spec.gemm);
}

}  // namespace tilecast::runtime
