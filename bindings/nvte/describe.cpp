#include "bindings/nvte/describe.h"

#include <utility>

#include "bindings/nvte/native.h"

namespace tilecast::nvte {
namespace {

constexpr tilecast_slot data = TILECAST_SLOT_DATA;
constexpr tilecast_slot columnwise_data = TILECAST_SLOT_COLUMNWISE_DATA;
constexpr tilecast_slot scale_inv = TILECAST_SLOT_SCALE_INV;
constexpr tilecast_slot columnwise_scale_inv = TILECAST_SLOT_COLUMNWISE_SCALE_INV;

/// The ABI lets a caller declare an inverse scale and give it no address.
Matrix written_inverse(Argument output, NVTETensorParam param) {
  Matrix number = output[param].vector(kNVTEFloat32, 1);
  if (number.data == nullptr)
    number.data = discarded_number_beside(output[output->leading()].pointer());
  return number;
}

/// Sets the data slots. Columnwise data is often declared in the shape of the rowwise.
void describe_data(Description& described, Argument tensor, Extents size) {
  const NamedSlot columnwise = tensor[kNVTEColumnwiseData];
  if (tensor.data().has_data() || !columnwise.has_data())
    described[data] = tensor.data().exactly(size);
  if (columnwise.has_data()) {
    described[columnwise_data] =
        columnwise.reshaped(described.transposed ? size.transposed() : size);
  }
}

/// Sets the scales of each direction that has data. The grids are as they are stored.
void describe_scales(Description& described, Argument tensor, NVTEDType dtype, Extents rowwise,
                     Extents columnwise) {
  const auto describe = [&](NVTETensorParam param, Extents grid) {
    // MXFP8's scales are bytes, whatever they are declared as.
    if (dtype != kNVTEFloat8E8M0 && grid.elements() != 0) tensor[param].check_dtype({dtype});
    return tensor[param].corner(grid, dtype);
  };
  if (described[data].present()) described[scale_inv] = describe(kNVTERowwiseScaleInv, rowwise);
  if (described[columnwise_data].present()) {
    described[columnwise_scale_inv] = describe(kNVTEColumnwiseScaleInv, columnwise);
  }
}

void describe_per_tensor(Description& described, Argument output, Extents size) {
  describe_data(described, output, size);
  const NamedSlot columnwise = output[kNVTEColumnwiseData];
  if (columnwise.has_data() && std::cmp_not_equal(columnwise.shape().data[0], size.width)) {
    (void)columnwise.exactly(size.transposed());
  }
  if (!is_fp8(output[output->leading()].dtype())) {
    check_unscaled(output);
    described[TILECAST_SLOT_AMAX] = output[kNVTEAmax].optional_number();
    return;
  }
  if (output[kNVTEAmax].has_data()) (void)output[kNVTEAmax].vector(kNVTEFloat32, 1);
  described[TILECAST_SLOT_AMAX] = output[kNVTEAmax].optional_number();
  described[TILECAST_SLOT_SCALE] = output[kNVTEScale].optional_number();
  if (described[data].present())
    described[scale_inv] = written_inverse(output, kNVTERowwiseScaleInv);
  const NamedSlot columnwise_inverse = output[kNVTEColumnwiseScaleInv];
  if (columnwise.has_data() && (columnwise_inverse.has_data() || !described[data].present())) {
    described[columnwise_scale_inv] = written_inverse(output, kNVTEColumnwiseScaleInv);
  }
}

void describe_mxfp8(Description& described, Argument tensor, Extents size) {
  described.recipe = TILECAST_RECIPE_MXFP8;
  described.transposed = false;
  describe_data(described, tensor, size);
  described.layout = byte_scale_layout(tensor);
  if (!tensor->swizzled) {
    return describe_scales(described, tensor, kNVTEFloat8E8M0, row_blocks(size, mx_block),
                           column_blocks(size, mx_block));
  }
  const auto describe = [&](NVTETensorParam param, Extents stored) {
    return swizzled_scales(tensor[param], row_blocks(stored, mx_block), TILECAST_DTYPE_E8M0);
  };
  if (described[data].present()) described[scale_inv] = describe(kNVTERowwiseScaleInv, size);
  if (described[columnwise_data].present())
    described[columnwise_scale_inv] = describe(kNVTEColumnwiseScaleInv, size.transposed());
}

void describe_1x128(Description& described, Argument output, Extents size) {
  described.recipe = TILECAST_RECIPE_BLOCK_1X128;
  described.layout = TILECAST_SCALES_COLUMN_MAJOR;
  describe_data(described, output, size);
  describe_scales(described, output, kNVTEFloat32, row_blocks(size, fp8_block).transposed(),
                  column_blocks(size, fp8_block));
  for (const tilecast_slot slot : {scale_inv, columnwise_scale_inv}) {
    Matrix& scales = described[slot];
    const std::int64_t padded = round_up(scales.size.width, 4);
    if (scales.stride >= padded) scales.size.width = padded;
  }
}

void describe_128x128(Description& described, Argument output, Extents size) {
  described.recipe = TILECAST_RECIPE_BLOCK_128X128;
  describe_data(described, output, size);
  const Extents grid = square_blocks(size);
  describe_scales(described, output, kNVTEFloat32, grid, grid.transposed());
}

/// Only for aligned BF16, with rowwise data or square blocks, does Transformer Engine give each
/// direction its own.
void choose_global_amaxes(Description& described, const Matrix& values, const Settings& settings) {
  const auto [rows, width] = values.size;
  if (values.dtype == TILECAST_DTYPE_BF16 && rows % 32 == 0 && width % 32 == 0 &&
      (described[data].present() || settings.nvfp4_2d != 0)) {
    return;
  }
  Matrix& amax = described[TILECAST_SLOT_AMAX];
  const Matrix columnwise = std::exchange(described[TILECAST_SLOT_COLUMNWISE_AMAX], {});
  if (!amax.present()) amax = columnwise;
}

}  // namespace

Matrix swizzled_scales(NamedSlot slot, Extents grid, tilecast_dtype dtype) {
  Matrix matrix = slot.reshaped({round_up(grid.rows, 128), round_up(grid.width, 4)});
  matrix.dtype = dtype;
  return matrix;
}

void check_nvfp4_scales(NamedSlot scales) {
  if (scales.dtype() == kNVTEFloat8UE5M3) refuse_blackwell(scales.name() + " of Float8UE5M3");
  scales.check_dtype({kNVTEFloat8E4M3});
}

void check_scale_dtype(NVTEDType scale_dtype) {
  if (scale_dtype == kNVTEFloat8UE5M3) refuse_blackwell("a scale_dtype of Float8UE5M3");
  if (scale_dtype != kNVTEFloat8E4M3)
    refuse("scale_dtype is {}, but must be Float8E4M3", dtype_name(scale_dtype));
}

void check_one_global_scale(Argument tensor) {
  if (tensor->row_scaled)
    refuse_blackwell(fmt::format("{} with kNVTERowScaledNVFP4", tensor.name()));
  if (tensor->e4m3_max != 0 && tensor->e4m3_max != 448) {
    refuse_blackwell(
        fmt::format("{} with a kNVTENVFP4E4M3Max of {}", tensor.name(), tensor->e4m3_max));
  }
}

Matrix nvfp4_scales(Argument tensor, NVTETensorParam param, Extents stored) {
  if (stored.elements() != 0) check_nvfp4_scales(tensor[param]);
  check_one_global_scale(tensor);
  const Extents grid = row_blocks(stored, nvfp4_block);
  return tensor->swizzled ? swizzled_scales(tensor[param], grid, TILECAST_DTYPE_E4M3)
                          : tensor[param].corner(grid, kNVTEFloat8E4M3);
}

Description describe_nvfp4(Argument tensor, Extents size) {
  Description described{
      .recipe = TILECAST_RECIPE_NVFP4, .layout = byte_scale_layout(tensor), .slots = {}};
  describe_data(described, tensor, size);
  if (described[data].present())
    described[scale_inv] = nvfp4_scales(tensor, kNVTERowwiseScaleInv, size);
  if (described[columnwise_data].present()) {
    described[columnwise_scale_inv] =
        nvfp4_scales(tensor, kNVTEColumnwiseScaleInv, size.transposed());
  }
  described[TILECAST_SLOT_AMAX] = tensor[kNVTEAmax].optional_number();
  described[TILECAST_SLOT_COLUMNWISE_AMAX] = tensor[kNVTEColumnwiseAmax].optional_number();
  return described;
}

void check_settings(const Settings& settings, NVTEScalingMode mode) {
  if (mode == NVTE_NVFP4_1D_SCALING) {
    if (settings.four_over_six != 0) refuse_blackwell("NVFP4 with a 4over6 mode");
  } else if (settings.stochastic != 0) {
    refuse("stochastic rounding is for NVFP4, but output has scaling mode {}", int{mode});
  }
}

void check_unscaled(Argument tensor) {
  for (const NVTETensorParam param : {kNVTEScale, kNVTERowwiseScaleInv, kNVTEColumnwiseScaleInv}) {
    if (tensor[param].has_data()) {
      refuse("{} is set, but {} is {}, which has no scales", tensor[param].name(), tensor.name(),
             dtype_name(tensor[tensor->leading()].dtype()));
    }
  }
}

Description describe_output(Argument output, const Matrix& values, const Settings& settings) {
  check_settings(settings, output->mode);
  Description described;
  if (output->mode == NVTE_DELAYED_TENSOR_SCALING) {
    describe_per_tensor(described, output, values.size);
  } else if (output->mode == NVTE_MXFP8_1D_SCALING) {
    describe_mxfp8(described, output, values.size);
    described[TILECAST_SLOT_AMAX] = output[kNVTEAmax].optional_number();
  } else if (output->mode == NVTE_BLOCK_SCALING_1D) {
    describe_1x128(described, output, values.size);
  } else if (output->mode == NVTE_BLOCK_SCALING_2D) {
    describe_128x128(described, output, values.size);
  } else {
    described = describe_nvfp4(output, values.size);
    choose_global_amaxes(described, values, settings);
  }
  return described;
}

Description describe_planned(Argument output, Extents size) {
  Description described{.recipe = check_mode(output->mode, output.name()),
                        .transposed = output->mode != NVTE_MXFP8_1D_SCALING,
                        .slots = {}};
  describe_data(described, output, size);
  return described;
}

bool lacks_padding(const Description& output) {
  const auto lacks = [](const Matrix& scales) {
    return scales.size.elements() != 0 && scales.size.width % 4 != 0;
  };
  return output.layout == TILECAST_SCALES_COLUMN_MAJOR &&
         (lacks(output[scale_inv]) || lacks(output[columnwise_scale_inv]));
}

Description describe_input(Argument input, Extents size) {
  Description described;
  if (input->mode == NVTE_DELAYED_TENSOR_SCALING) {
    describe_data(described, input, size);
    const bool rowwise = described[data].present();
    described[rowwise ? scale_inv : columnwise_scale_inv] =
        input[rowwise ? kNVTERowwiseScaleInv : kNVTEColumnwiseScaleInv].vector(kNVTEFloat32, 1);
  } else if (input->mode == NVTE_MXFP8_1D_SCALING) {
    describe_mxfp8(described, input, size);
  } else if (input->mode == NVTE_BLOCK_SCALING_1D) {
    describe_1x128(described, input, size);
  } else if (input->mode == NVTE_BLOCK_SCALING_2D) {
    describe_128x128(described, input, size);
  } else {
    described = describe_nvfp4(input, size);
  }
  return described;
}

}  // namespace tilecast::nvte
