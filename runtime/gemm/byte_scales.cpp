// The scales of MX and NVFP4 weights and outputs, which a GEMM's kernel reads or writes itself.
#include "codegen/formats/formats.h"
#include "runtime/gemm/gemm_call.h"
#include "runtime/gemm/repack.h"
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

void check_layout(NamedTensor tensor) {
  const bool packed = tensor->scale_layout == TILECAST_SCALES_PACKED_UE8M0;
  if (!packed && tensor->scale_layout != TILECAST_SCALES_COLUMN_MAJOR) return;
  fail(TILECAST_ERROR_UNSUPPORTED,
       "{} has the {} scale layout, but in the {} recipe a GEMM needs row-major, padded or "
       "swizzled scales",
       tensor.name, packed ? "packed UE8M0" : "column-major", recipe_name(tensor->recipe));
}

/// Checks the scales as the quantizer would for a matrix of `rows` rows, which are more than the
/// tensor's if each batch is padded by itself.
void bind_as_quantized(Call& call, codegen::Operand operand, NamedTensor tensor, std::int64_t rows,
                       Access access, std::int64_t alignment) {
  const NamedSlot scales = tensor[TILECAST_SLOT_SCALE_INV];
  Job job;
  describe_scaling(tensor, job.spec);
  job.domain.whole = {rows, tensor[TILECAST_SLOT_DATA]->width};
  if (rows == tensor[TILECAST_SLOT_DATA]->rows) check_scales_are_flat(scales, tensor, job.spec);
  bind_block_scales(job, operands::scale_inv, scales, job.spec, access);
  call.bind_aligned(operand, Matrix(scales), access, alignment);
  call.bind(operand, job.call.place(operands::scale_inv));
}

/// The rows from one batch's scales to the next's, in a layout that pads rows to `unit`.
std::int64_t batch_rows_of(NamedSlot scales, std::int64_t batches, std::int64_t n,
                           std::int64_t unit) {
  const std::int64_t padded = ceil_div(n, unit) * unit;
  const std::int64_t together = ceil_div(batches * n, unit) * unit;
  if (batches == 1 || padded == n || !scales->present()) return n;
  const std::int64_t matrices = matrix_count(scales);
  if (scales->shape.size() == 2 && scales->rows == together && stack_looks_flat(batches, n, unit)) {
    refuse(
        "{} has shape {}, which does not show where the padding is: give it the shape [{}, {}, {}] "
        "if each batch was padded by itself, or [1, {}, {}] if all were quantized as one matrix",
        scales.name(), scales.shape_text(), batches, padded, scales->width, together,
        scales->width);
  }
  if (matrices == 1 && scales->rows == together) return n;
  if ((matrices == 1 || matrices == batches) && scales->rows == batches * padded) return padded;
  refuse(
      "{} has shape {}, but needs {} rows if the batches were quantized as one matrix, or the "
      "shape [{}, {}, columns] if each was padded by itself",
      scales.name(), scales.shape_text(), together, batches, padded);
}

/// The amax slot of an NVFP4 operand, if it is set.
std::optional<NamedSlot> global_amax(NamedTensor tensor) {
  const NamedSlot amax = tensor[TILECAST_SLOT_AMAX];
  if (tensor->recipe != TILECAST_RECIPE_NVFP4 || !amax->present()) return std::nullopt;
  return amax;
}

void bind_global_scales(GemmCall& gemm) {
  float factor = 1;
  if (const std::optional<NamedSlot> amax = global_amax(gemm.activations)) {
    check_vector(*amax, TILECAST_DTYPE_FP32, 1);
    gemm.bind_per_batch(operands::activation_scale, *amax);
    factor /= codegen::nvfp4_range;
  }
  if (const std::optional<NamedSlot> amax = global_amax(gemm.weights)) {
    gemm.bind_per_batch(operands::weight_scale, *amax);
    factor /= codegen::nvfp4_range;
  }
  gemm.call.bind(operands::input_factor, factor);
}

void bind_nvfp4_output(GemmCall& gemm) {
  const Config& config = gemm.config;
  if (config.nvfp4_2d) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "config.nvfp4_2d is set, but a GEMM quantizes each row by itself: leave it unset");
  }
  check_no_current_scaling(config, gemm.output[TILECAST_SLOT_AMAX]);
  gemm.spec.nvfp4_reciprocal = config.nvfp4_reciprocal_order;
  if (const std::optional<NamedSlot> amax = global_amax(gemm.output)) {
    gemm.spec.amax = true;
    gemm.bind_vector(operands::amax, *amax, TILECAST_DTYPE_FP32, 1);
  } else if (!config.nvfp4_prescaled) {
    refuse(
        "{} is not set, but NVFP4's scales follow it: give the largest magnitude that the result "
        "may have",
        gemm.output[TILECAST_SLOT_AMAX].name());
  }
}

}  // namespace

WeightScales bind_byte_weight_scales(Call& call, NamedTensor weights, std::int64_t n,
                                     Access access) {
  const NamedSlot scales = weights[TILECAST_SLOT_SCALE_INV];
  const std::int64_t batches = weights[TILECAST_SLOT_DATA]->rows / n;
  check_layout(weights);
  codegen::KernelSpec scaling;
  describe_scaling(weights, scaling);
  const codegen::ViewShape view = scale_view(scaling, codegen::Direction::rowwise);
  const std::int64_t batch_rows = batch_rows_of(scales, batches, n, view.pad.rows);
  const std::int64_t rows = batches * batch_rows;
  if (rows > max_weight_rows) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has {} rows, over the limit of {}", scales.name(), rows,
         max_weight_rows);
  }
  // A GEMM copies aligned words.
  bind_as_quantized(call, operands::weight_scales, weights, rows, access, 4);
  return {.batch_rows = batch_rows,
          .tile_rows = view.packing == codegen::Packing::none ? 1 : view.pad.rows,
          .block_pitch = 1};
}

void bind_expanded_scales(GemmCall& gemm) {
  codegen::GemmSizes& sizes = gemm.sizes;
  if (gemm.weights->weight_order != codegen::WeightOrder::standard) {
    bind_repacked_scales(gemm.call, operands::weight_scales, gemm.weights, gemm.spec.gemm,
                         Access::read);
  } else if (!gemm.spec.gemm.repacked) {
    const WeightScales scales =
        bind_byte_weight_scales(gemm.call, gemm.weights, sizes.n, Access::read);
    sizes.scale_batch_rows = static_cast<std::uint32_t>(scales.batch_rows);
    sizes.scale_tile_rows = static_cast<std::uint32_t>(scales.tile_rows);
    gemm.spec.gemm.odd_scales =
        gemm.call.place(operands::weight_scales).pitch % 4 != 0 ||
        (scales.tile_rows == 1 && gemm.weights[TILECAST_SLOT_SCALE_INV]->width % 4 != 0);
  }
  bind_global_scales(gemm);
}

void bind_byte_output_scales(GemmCall& gemm) {
  const NamedTensor output = gemm.output;
  check_layout(output);
  describe_scaling(output, gemm.spec);
  if (output->recipe == TILECAST_RECIPE_NVFP4) {
    bind_nvfp4_output(gemm);
  } else {
    gemm.spec.mx_floor = gemm.config.mx_floor_scales;
  }
  const std::int64_t rows = output[TILECAST_SLOT_DATA]->rows;
  if (rows == 0) return;
  bind_as_quantized(gemm.call, operands::scale_inv, output, rows, Access::write, 1);
}

}  // namespace tilecast::runtime
