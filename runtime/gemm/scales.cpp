// The scales that the recipes of a product's three tensors bring.
#include <cmath>

#include "runtime/gemm/product.h"
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::BlockScales;

bool has_1x128_scales(NamedTensor tensor) {
  if (tensor->recipe == TILECAST_RECIPE_PER_GROUP && tensor->group_size != scale_block_size) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has group_size {}, but a product needs {}", tensor.name,
         tensor->group_size, scale_block_size);
  }
  return tensor->recipe == TILECAST_RECIPE_PER_GROUP ||
         tensor->recipe == TILECAST_RECIPE_BLOCK_1X128;
}

void check_fp32_scales(NamedSlot scales) {
  const tilecast_scale_layout layout = scales.tensor().scale_layout;
  if (layout == TILECAST_SCALES_PACKED_UE8M0 || layout >= TILECAST_SCALES_SWIZZLED_128X4) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has a {} scale layout, but a product needs FP32 scales to be row-major, column-major "
         "or padded",
         scales.tensor_name, layout == TILECAST_SCALES_PACKED_UE8M0 ? "packed UE8M0" : "swizzled");
  }
  if (scales->dtype != TILECAST_DTYPE_FP32) {
    refuse("{} is {}, but a product needs FP32 scales", scales.name(), dtype_name(scales->dtype));
  }
}

/// The scales that a tensor needs, before its layout is applied.
struct Grid {
  std::int64_t rows;
  std::int64_t blocks;
  /// Ends the refusal of another shape.
  const char* hint = "";
};

BlockScales bind_grid(Call& call, NamedTensor tensor, Grid grid, Access access) {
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
  const Place place = call.include(matrix, access, sizeof(float));
  return column_major ? BlockScales{place.address, sizeof(float), place.pitch, 0}
                      : BlockScales{place.address, place.pitch, sizeof(float), 0};
}

/// For scales that are those of all the tensor's rows as one matrix, with `block_rows` to a block.
BlockScales bind_flat_grid(Call& call, NamedTensor tensor, Grid grid, std::int64_t block_rows,
                           Access access) {
  const BlockScales bound = bind_grid(call, tensor, grid, access);
  const NamedSlot scales = tensor[TILECAST_SLOT_SCALE_INV];
  const bool column_major = tensor->scale_layout == TILECAST_SCALES_COLUMN_MAJOR;
  // A single column that left out its last axis has been compared with the data already.
  if (grid.rows != 0 && (column_major || scales->rows == grid.rows)) {
    check_scales_are_flat(scales, tensor, column_major ? 0 : block_rows);
  }
  return bound;
}

/// The 128x128 scales of weights in which each batch ends in a short block.
BlockScales bind_stacked_grid(Product& product, Grid grid) {
  const NamedSlot scales = product.weights[TILECAST_SLOT_SCALE_INV];
  const std::int64_t batches = product.arguments.batches;
  const std::int64_t blocks = grid.rows / batches;
  grid.hint =
      ": each batch starts a new block, whereas tilecast_quantize sees all batches as one matrix; "
      "as 128 does not divide n, quantize each batch by itself";
  const BlockScales bound = bind_grid(product.call, product.weights, grid, Access::read);

  const bool column_major = product.weights->scale_layout == TILECAST_SCALES_COLUMN_MAJOR;
  const std::int64_t matrices = matrix_count(scales);
  const std::int64_t flat = ceil_div(batches * product.arguments.n, scale_block_size);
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
BlockScales bind_row_blocks(Product& product, NamedTensor tensor, bool padded_rows, Access access) {
  const NamedSlot data = tensor[TILECAST_SLOT_DATA];
  const std::int64_t blocks = ceil_div(data->width, scale_block_size);
  const bool follows = padded_rows && product.config.scales_follow_padded_rows &&
                       product.spec.gemm.batches == codegen::Batches::device &&
                       tensor->scale_layout == TILECAST_SCALES_COLUMN_MAJOR;
  if (!follows) return bind_flat_grid(product.call, tensor, {data->rows, blocks}, 1, access);

  const NamedSlot scales = tensor[TILECAST_SLOT_SCALE_INV];
  const std::int64_t rows = product.arguments.rows;
  check_fp32_scales(scales);
  if (scales->elements() < blocks * rows) {
    refuse("{} has shape {}, but config.scales_follow_padded_rows needs room for [{}, {}]",
           scales.name(), scales.shape_text(), blocks, rows);
  }
  check_elements(scales, TILECAST_DTYPE_FP32, scales->elements());
  check_scales_are_flat(scales, tensor, 0);
  return {product.bind_dense(scales, access), sizeof(float), rows * sizeof(float), 1};
}

void bind_block_scaled_operands(Product& product) {
  const NamedTensor activations = product.activations;
  const NamedTensor weights = product.weights;
  if (!has_1x128_scales(activations) || weights->recipe != TILECAST_RECIPE_BLOCK_128X128) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has the {} recipe and {} the {} recipe, but each must be per-tensor or per-row, or "
         "else the first in groups or blocks of 1x128 and the second in blocks of 128x128",
         activations.name, recipe_name(activations->recipe), weights.name,
         recipe_name(weights->recipe));
  }
  codegen::GemmArguments& arguments = product.arguments;
  product.spec.gemm.block_scaled = true;
  arguments.activation_scales =
      bind_row_blocks(product, activations, !product.spec.gemm.routed, Access::read);
  const Grid grid{arguments.batches * ceil_div(arguments.n, scale_block_size),
                  ceil_div(arguments.k_bytes, scale_block_size)};
  if (arguments.batches > 1 && arguments.n % scale_block_size != 0) {
    arguments.weight_scales = bind_stacked_grid(product, grid);
  } else {
    arguments.weight_scales =
        bind_flat_grid(product.call, weights, grid, scale_block_size, Access::read);
  }
}

BlockScales bind_row_scales(Call& call, NamedTensor tensor, tilecast_tensor option,
                            const char* option_name) {
  if (option != nullptr) {
    refuse(
        "config.{} is set, but {} has the per-row recipe, whose scales take its place; "
        "multiply the two into one",
        option_name, tensor.name);
  }
  return bind_flat_grid(call, tensor, {tensor[TILECAST_SLOT_DATA]->rows, 1}, 1, Access::read);
}

void bind_activation_scale(Product& product) {
  codegen::GemmArguments& arguments = product.arguments;
  const NamedSlot scales = product.activations[TILECAST_SLOT_SCALE_INV];
  if (product.activations->recipe == TILECAST_RECIPE_PER_ROW) {
    const BlockScales rows = bind_row_scales(product.call, product.activations,
                                             product.config.token_scales, "token_scales");
    arguments.token_scales = {rows.address, rows.row_pitch};
    product.spec.gemm.token_scales = codegen::Vector::fp32;
  } else if (scales->present()) {
    arguments.activation_scale = {product.bind_vector(scales, TILECAST_DTYPE_FP32, 1), 0};
    product.spec.gemm.scalars = true;
  }
}

void bind_weight_scale(Product& product) {
  const NamedSlot scales = product.weights[TILECAST_SLOT_SCALE_INV];
  if (product.weights->recipe == TILECAST_RECIPE_PER_ROW) {
    const BlockScales rows = bind_row_scales(product.call, product.weights,
                                             product.config.channel_scales, "channel_scales");
    if (rows.row_pitch != sizeof(float)) {
      refuse("{} has its scales {} bytes apart, but those of per-row weights must be adjacent",
             scales.name(), rows.row_pitch);
    }
    product.arguments.channel_scales = rows.address;
    product.spec.gemm.channel_scales = true;
  } else if (scales->present()) {
    product.arguments.weight_scale = product.bind_per_batch(scales);
  }
}

void bind_tensor_output_scales(Product& product) {
  const NamedSlot scale = product.output[TILECAST_SLOT_SCALE];
  const NamedSlot scale_inv = product.output[TILECAST_SLOT_SCALE_INV];
  check_no_current_scaling(product.config, scale);
  if (scale->present()) {
    product.spec.scale = codegen::ScaleSource::given;
    product.arguments.scale = product.bind_vector(scale, TILECAST_DTYPE_FP32, 1);
  }
  if (scale_inv->present()) {
    product.spec.gemm.scale_inv = true;
    product.arguments.scale_inv = {
        product.bind_vector(scale_inv, TILECAST_DTYPE_FP32, 1, Access::write), sizeof(float)};
  }
}

void check_no_clamp(const Config& config, tilecast_dtype dtype) {
  const float largest = largest_fp8(dtype);
  const bool has_max = std::isfinite(config.fp8_max) && config.fp8_max != largest;
  if (has_max || config.fp8_min > -largest) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "config.{} is {}, but a product uses the whole range of {}: leave it unset",
         has_max ? "fp8_max" : "fp8_min", has_max ? config.fp8_max : config.fp8_min,
         dtype_name(dtype));
  }
}

}  // namespace

void check_no_current_scaling(const Config& config, NamedSlot instead) {
  if (!config.current_scaling) return;
  fail(TILECAST_ERROR_UNSUPPORTED,
       "config.current_scaling is set, but a product cannot know its amax in advance: give {}",
       instead.name());
}

void bind_operand_scales(Product& product) {
  if (product.spec.gemm.expands()) return bind_expanded_scales(product);
  if (!is_quantized(product.spec.input)) return;
  const auto scales_whole_rows = [](NamedTensor tensor) {
    return tensor->recipe == TILECAST_RECIPE_PER_TENSOR ||
           tensor->recipe == TILECAST_RECIPE_PER_ROW;
  };
  if (scales_whole_rows(product.activations) && scales_whole_rows(product.weights)) {
    bind_activation_scale(product);
    bind_weight_scale(product);
  } else {
    bind_block_scaled_operands(product);
  }
}

void bind_output_scales(Product& product) {
  const NamedTensor output = product.output;
  const Config& config = product.config;
  if (!is_quantized(product.spec.output)) return;
  const bool groups = output->recipe == TILECAST_RECIPE_PER_GROUP;
  product.arguments.epsilon = groups ? config.group_epsilon : config.amax_epsilon;
  if (output->recipe == TILECAST_RECIPE_PER_TENSOR) return bind_tensor_output_scales(product);
  if (has_byte_scales(output)) return bind_byte_output_scales(product);
  if (!has_1x128_scales(output)) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has the {} recipe, but a product quantizes per-tensor, in groups or blocks of 1x128, "
         "or to MX or NVFP4",
         output.name, recipe_name(output->recipe));
  }
  if (groups) check_no_clamp(config, dtype_of(product.spec.output));
  const BlockScales scales = bind_row_blocks(product, output, true, Access::write);
  describe_scaling(output, product.spec);
  product.spec.power_of_two = config.power_of_two_scales;
  const bool column_major = output->scale_layout == TILECAST_SCALES_COLUMN_MAJOR;
  product.arguments.scale_inv = {scales.address,
                                 column_major ? scales.block_pitch : scales.row_pitch};
  product.arguments.scale_inv_follows = scales.follows;
}

}  // namespace tilecast::runtime
