// The scales that the recipes of a GEMM's three tensors bring.
#include <cmath>

#include "runtime/gemm/gemm_call.h"
#include "runtime/gemm/programs.h"
#include "runtime/gemm/repack.h"
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Operand;

/// How bound FP32 scales lie. The operand's own pitch is that from row to row.
struct BlockScales {
  std::uint64_t block_pitch = 0;
  /// That pitch is the bytes of the rows in use, which are known on the device.
  bool follows = false;
};

bool has_1x128_scales(NamedTensor tensor) {
  if (tensor->recipe == TILECAST_RECIPE_PER_GROUP && tensor->group_size != scale_block_size) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has group_size {}, but a GEMM needs {}", tensor.name,
         tensor->group_size, scale_block_size);
  }
  return tensor->recipe == TILECAST_RECIPE_PER_GROUP ||
         tensor->recipe == TILECAST_RECIPE_BLOCK_1X128;
}

void check_fp32_scales(NamedSlot scales) {
  const tilecast_scale_layout layout = scales.tensor().scale_layout;
  if (layout == TILECAST_SCALES_PACKED_UE8M0 ||
      is_swizzled(static_cast<codegen::ScaleLayout>(layout))) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has a {} scale layout, but a GEMM needs FP32 scales to be row-major, column-major "
         "or padded",
         scales.tensor_name, layout == TILECAST_SCALES_PACKED_UE8M0 ? "packed UE8M0" : "swizzled");
  }
  if (scales->dtype != TILECAST_DTYPE_FP32) {
    refuse("{} is {}, but a GEMM needs FP32 scales", scales.name(), dtype_name(scales->dtype));
  }
}

/// The scales that a tensor needs, before its layout is applied.
struct Grid {
  std::int64_t rows;
  std::int64_t blocks;
  /// Ends the refusal of another shape.
  const char* hint = "";
};

BlockScales bind_grid(Call& call, Operand operand, NamedTensor tensor, Grid grid, Access access) {
  const NamedSlot scales = tensor[TILECAST_SLOT_SCALE_INV];
  check_fp32_scales(scales);
  if (grid.rows == 0) return {};
  const bool column_major = tensor->scale_layout == TILECAST_SCALES_COLUMN_MAJOR;
  const bool padded = tensor->scale_layout == TILECAST_SCALES_PADDED;
  const std::int64_t rows = column_major ? grid.blocks : grid.rows;
  const std::int64_t width = column_major ? grid.rows
                             : padded     ? ceil_div(grid.blocks, 4) * 4
                                          : grid.blocks;
  Matrix matrix(scales);
  const NamedSlot data = tensor[TILECAST_SLOT_DATA];
  if (!column_major && width == 1 && scales->dense() && scales->elements() == rows &&
      (scales->width == 1 || is_vector(scales) || has_entry_per_row(scales, data))) {
    matrix = {scales, rows, 1, 1};  // A single column may leave out its last axis.
  }
  if (matrix.rows != rows || (column_major ? matrix.width < width : matrix.width != width)) {
    refuse("{} {}, but {} of shape {} in the {} recipe needs [{}, {}{}] in this scale layout{}",
           scales.name(), scales->present() ? "has shape " + scales.shape_text() : "is not set",
           data.name(), data.shape_text(), recipe_name(tensor->recipe), rows,
           column_major ? "at least " : "", width, grid.hint);
  }
  call.bind(operand, matrix, access);
  if (!column_major) return {sizeof(float)};
  const std::uint64_t pitch = call.place(operand).pitch;
  call.arguments.set_pitch(operand, sizeof(float));
  return {pitch};
}

/// For scales that are those of all the tensor's rows as one matrix, with `block_rows` to a block.
BlockScales bind_flat_grid(Call& call, Operand operand, NamedTensor tensor, Grid grid,
                           std::int64_t block_rows, Access access) {
  const BlockScales bound = bind_grid(call, operand, tensor, grid, access);
  const NamedSlot scales = tensor[TILECAST_SLOT_SCALE_INV];
  const bool column_major = tensor->scale_layout == TILECAST_SCALES_COLUMN_MAJOR;
  // A single column that left out its last axis has been compared with the data already.
  if (grid.rows != 0 && (column_major || scales->rows == grid.rows)) {
    check_scales_are_flat(scales, tensor, column_major ? 0 : block_rows);
  }
  return bound;
}

/// The 128x128 scales of weights in which each batch ends in a short block.
BlockScales bind_stacked_grid(Call& call, NamedTensor weights, Grid grid, std::int64_t n,
                              Access access) {
  const NamedSlot scales = weights[TILECAST_SLOT_SCALE_INV];
  const std::int64_t batches = weights[TILECAST_SLOT_DATA]->rows / n;
  const std::int64_t blocks = grid.rows / batches;
  grid.hint =
      ": each batch starts a new block, whereas tilecast_quantize sees all batches as one matrix; "
      "as 128 does not divide n, quantize each batch by itself";
  const BlockScales bound = bind_grid(call, operands::weight_scales, weights, grid, access);

  const bool column_major = weights->scale_layout == TILECAST_SCALES_COLUMN_MAJOR;
  const std::int64_t matrices = matrix_count(scales);
  const std::int64_t flat = ceil_div(batches * n, scale_block_size);
  const bool may_be_flat = column_major
                               ? scales->width == flat || scales->width == ceil_div(flat, 4) * 4
                               : grid.rows == flat;
  if (matrices == 1 ? may_be_flat : column_major || matrices != batches) {
    refuse("{} has shape {}, but needs the three dimensions [{}, {}, {}], row-major or padded{}",
           scales.name(), scales.shape_text(), batches, blocks,
           column_major ? grid.blocks : ceil_div(scales->elements(), grid.rows), grid.hint);
  }
  return bound;
}

/// The 1x128 scales of a tensor; `padded_rows` says whether its rows are those of the output.
BlockScales bind_row_blocks(GemmCall& gemm, Operand operand, NamedTensor tensor, bool padded_rows,
                            Access access) {
  const NamedSlot data = tensor[TILECAST_SLOT_DATA];
  const std::int64_t blocks = ceil_div(data->width, scale_block_size);
  const bool follows = padded_rows && gemm.config.scales_follow_padded_rows &&
                       gemm.spec.gemm.batches == codegen::Batches::device &&
                       tensor->scale_layout == TILECAST_SCALES_COLUMN_MAJOR;
  if (!follows) return bind_flat_grid(gemm.call, operand, tensor, {data->rows, blocks}, 1, access);

  const NamedSlot scales = tensor[TILECAST_SLOT_SCALE_INV];
  const std::int64_t rows = gemm.sizes.rows;
  check_fp32_scales(scales);
  if (scales->elements() < blocks * rows) {
    refuse("{} has shape {}, but config.scales_follow_padded_rows needs room for [{}, {}]",
           scales.name(), scales.shape_text(), blocks, rows);
  }
  check_elements(scales, TILECAST_DTYPE_FP32, scales->elements());
  check_scales_are_flat(scales, tensor, 0);
  gemm.call.bind_dense(operand, scales, access);
  return {rows * sizeof(float), true};
}

void bind_activation_blocks(GemmCall& gemm) {
  gemm.spec.gemm.block_scaled = true;
  const auto [pitch, follows] = bind_row_blocks(gemm, operands::activation_scales, gemm.activations,
                                                !gemm.spec.gemm.routed, Access::read);
  gemm.sizes.activation_block_pitch = pitch;
  gemm.sizes.activation_scales_follow = follows ? 1 : 0;
}

bool scales_whole_rows(NamedTensor tensor) {
  return tensor->recipe == TILECAST_RECIPE_PER_TENSOR || tensor->recipe == TILECAST_RECIPE_PER_ROW;
}

void bind_block_scaled_operands(GemmCall& gemm) {
  const NamedTensor activations = gemm.activations;
  const NamedTensor weights = gemm.weights;
  const bool squares = weights->recipe == TILECAST_RECIPE_BLOCK_128X128;
  if (!has_1x128_scales(activations) || !(squares || has_1x128_scales(weights))) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has the {} recipe and {} the {} recipe, but each must be per-tensor or per-row, or "
         "else the first in groups or blocks of 1x128 and the second in those or in 128x128",
         activations.name, recipe_name(activations->recipe), weights.name,
         recipe_name(weights->recipe));
  }
  bind_activation_blocks(gemm);
  gemm.spec.gemm.channel_blocks = !squares;
  gemm.sizes.weight_block_pitch =
      squares ? bind_fp8_weight_scales(gemm.call, weights, gemm.sizes.n, Access::read).block_pitch
              : bind_row_blocks(gemm, operands::weight_scales, weights, false, Access::read)
                    .block_pitch;
}

void bind_row_scales(Call& call, Operand operand, NamedTensor tensor, tilecast_tensor option) {
  if (option != nullptr) {
    refuse(
        "config.{} is set, but {} has the per-row recipe, whose scales take its place; "
        "multiply the two into one",
        operand.name, tensor.name);
  }
  bind_flat_grid(call, operand, tensor, {tensor[TILECAST_SLOT_DATA]->rows, 1}, 1, Access::read);
}

void bind_activation_scale(GemmCall& gemm) {
  const NamedSlot scales = gemm.activations[TILECAST_SLOT_SCALE_INV];
  if (gemm.activations->recipe == TILECAST_RECIPE_PER_ROW) {
    bind_row_scales(gemm.call, operands::token_scales, gemm.activations, gemm.config.token_scales);
    gemm.spec.gemm.token_scales = codegen::Vector::fp32;
  } else if (scales->present()) {
    check_vector(scales, TILECAST_DTYPE_FP32, 1);
    gemm.bind_per_batch(operands::activation_scale, scales);
  }
}

void bind_weight_scale(GemmCall& gemm) {
  const NamedSlot scales = gemm.weights[TILECAST_SLOT_SCALE_INV];
  if (gemm.weights->recipe == TILECAST_RECIPE_PER_ROW) {
    bind_row_scales(gemm.call, operands::channel_scales, gemm.weights, gemm.config.channel_scales);
    if (const auto pitch = gemm.call.place(operands::channel_scales).pitch;
        pitch != sizeof(float)) {
      refuse("{} has its scales {} bytes apart, but those of per-row weights must be adjacent",
             scales.name(), pitch);
    }
    gemm.spec.gemm.channel_scales = true;
  } else if (scales->present()) {
    gemm.bind_per_batch(operands::weight_scale, scales);
  }
}

void bind_tensor_output_scales(GemmCall& gemm) {
  const NamedSlot scale = gemm.output[TILECAST_SLOT_SCALE];
  const NamedSlot scale_inv = gemm.output[TILECAST_SLOT_SCALE_INV];
  check_no_current_scaling(gemm.config, scale);
  if (scale->present()) {
    gemm.spec.scale = codegen::ScaleSource::given;
    gemm.bind_vector(operands::scale, scale, TILECAST_DTYPE_FP32, 1);
  }
  if (scale_inv->present()) {
    gemm.spec.gemm.scale_inv = true;
    gemm.bind_vector(operands::scale_inv, scale_inv, TILECAST_DTYPE_FP32, 1, Access::write);
  }
}

void check_no_clamp(const Config& config, tilecast_dtype dtype) {
  const float largest = largest_value(format_of(dtype));
  const bool has_max = std::isfinite(config.fp8_max) && config.fp8_max != largest;
  if (has_max || config.fp8_min > -largest) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "config.{} is {}, but a GEMM uses the whole range of {}: leave it unset",
         has_max ? "fp8_max" : "fp8_min", has_max ? config.fp8_max : config.fp8_min,
         dtype_name(dtype));
  }
}

}  // namespace

void check_no_current_scaling(const Config& config, NamedSlot instead) {
  if (!config.current_scaling) return;
  fail(TILECAST_ERROR_UNSUPPORTED,
       "config.current_scaling is set, but a GEMM cannot know its amax in advance: give {}",
       instead.name());
}

WeightScales bind_fp8_weight_scales(Call& call, NamedTensor weights, std::int64_t n,
                                    Access access) {
  const NamedSlot data = weights[TILECAST_SLOT_DATA];
  const NamedSlot scales = weights[TILECAST_SLOT_SCALE_INV];
  const std::int64_t batches = data->rows / n;
  if (weights->recipe == TILECAST_RECIPE_PER_ROW) {
    bind_flat_grid(call, operands::weight_scales, weights, {data->rows, 1}, 1, access);
    return {.batch_rows = n};
  }
  if (weights->recipe == TILECAST_RECIPE_PER_TENSOR) {
    if (!scales->present()) return {.rows_each = n};
    const bool shared = scales->elements() == 1;
    check_vector(scales, TILECAST_DTYPE_FP32, shared ? 1 : batches);
    call.bind_dense(operands::weight_scales, scales, access);
    return {.batch_rows = shared ? 0 : 1, .rows_each = n};
  }
  const std::int64_t batch_rows = ceil_div(n, scale_block_size);
  const Grid grid{batches * batch_rows, ceil_div(data->width, scale_block_size)};
  const BlockScales bound =
      batches > 1 && n % scale_block_size != 0
          ? bind_stacked_grid(call, weights, grid, n, access)
          : bind_flat_grid(call, operands::weight_scales, weights, grid, scale_block_size, access);
  return {
      .batch_rows = batch_rows, .rows_each = scale_block_size, .block_pitch = bound.block_pitch};
}

void bind_operand_scales(GemmCall& gemm) {
  if (gemm.spec.gemm.has_decoder()) return bind_decoded_scales(gemm);
  if (gemm.spec.gemm.expands()) bind_expanded_scales(gemm);
  if (!is_quantized(gemm.spec.input)) return;
  if (gemm.spec.gemm.expands()) {
    if (scales_whole_rows(gemm.activations)) return bind_activation_scale(gemm);
    if (has_1x128_scales(gemm.activations)) return bind_activation_blocks(gemm);
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has the {} recipe, but with {} weights FP8 activations must be per-tensor, per-row, "
         "or in groups or blocks of 1x128",
         gemm.activations.name, recipe_name(gemm.activations->recipe),
         recipe_name(gemm.weights->recipe));
  }
  if (scales_whole_rows(gemm.activations) && scales_whole_rows(gemm.weights)) {
    bind_activation_scale(gemm);
    bind_weight_scale(gemm);
  } else {
    bind_block_scaled_operands(gemm);
  }
}

void bind_output_scales(GemmCall& gemm) {
  const NamedTensor output = gemm.output;
  const Config& config = gemm.config;
  if (!is_quantized(gemm.spec.output)) return;
  const bool groups = output->recipe == TILECAST_RECIPE_PER_GROUP;
  gemm.call.bind(operands::epsilon, groups ? config.group_epsilon : config.amax_epsilon);
  if (output->recipe == TILECAST_RECIPE_PER_TENSOR) return bind_tensor_output_scales(gemm);
  if (has_byte_scales(output)) return bind_byte_output_scales(gemm);
  if (!has_1x128_scales(output)) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has the {} recipe, but a GEMM quantizes per-tensor, in groups or blocks of 1x128, "
         "or to MX or NVFP4",
         output.name, recipe_name(output->recipe));
  }
  if (groups) check_no_clamp(config, dtype_of(gemm.spec.output));
  const BlockScales scales =
      bind_row_blocks(gemm, operands::scale_inv, output, true, Access::write);
  describe_scaling(output, gemm.spec);
  gemm.spec.power_of_two = config.power_of_two_scales;
  // The epilogue's view of column-major scales is transposed.
  if (output->scale_layout == TILECAST_SCALES_COLUMN_MAJOR) {
    gemm.call.arguments.set_pitch(operands::scale_inv, scales.block_pitch);
  }
  gemm.sizes.output_scales_follow = scales.follows ? 1 : 0;
}

}  // namespace tilecast::runtime
