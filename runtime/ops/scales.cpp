#include "runtime/ops/scales.h"

#include "codegen/spec/schedules.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

std::int64_t ceil_div(std::int64_t value, std::int64_t unit) {
  return value / unit + (value % unit != 0 ? 1 : 0);
}

std::int64_t round_up(std::int64_t value, std::int64_t unit) {
  return ceil_div(value, unit) * unit;
}

tile::Extents block_of(const Tensor& tensor) {
  codegen::KernelSpec spec;
  describe_scaling(tensor, spec);
  return codegen::scale_block(spec);
}

}  // namespace

void describe_scaling(const Tensor& tensor, codegen::KernelSpec& spec) {
  // The generator's enums list the same things in the same order as the public ones.
  spec.recipe = static_cast<codegen::Recipe>(tensor.recipe);
  spec.scales = static_cast<codegen::ScaleLayout>(tensor.scale_layout);
  spec.group = tensor.group_size;
}

SlotPlan plan_scales(const Tensor& tensor, std::int64_t rows, std::int64_t width) {
  if (tensor.recipe == TILECAST_RECIPE_PER_TENSOR) return {};
  const tile::Extents block = block_of(tensor);
  const std::int64_t down = ceil_div(rows, block.rows);
  const std::int64_t across = block.columns == 0 ? 1 : ceil_div(width, block.columns);
  switch (tensor.scale_layout) {
    case TILECAST_SCALES_COLUMN_MAJOR:
      return {TILECAST_DTYPE_FP32, across, round_up(down, 4)};
    case TILECAST_SCALES_PACKED_UE8M0:
      return {TILECAST_DTYPE_INT32, ceil_div(across, 4), round_up(down, 4)};
    case TILECAST_SCALES_PADDED:
      return {TILECAST_DTYPE_FP32, down, round_up(across, 4)};
    default:
      return {TILECAST_DTYPE_FP32, down, across};
  }
}

std::int64_t check_scales(NamedSlot scales, std::int64_t rows, std::int64_t width) {
  if (scales.tensor->recipe == TILECAST_RECIPE_PER_TENSOR) {
    check_cell(scales);
    return 0;
  }
  const SlotPlan plan = plan_scales(*scales.tensor, rows, width);
  // A single column may also be given as a vector.
  const bool is_vector = plan.width == 1 && scales->shape.size() == 1 && scales->width == plan.rows;
  if (!is_vector && (scales->rows != plan.rows || scales->width != plan.width)) {
    const tile::Extents block = block_of(*scales.tensor);
    refuse("{} {}, but a [{}, {}] matrix in {}x{} blocks needs [{}, {}] in this scale layout",
           scales.name(), scales->present() ? "has shape " + scales.shape_text() : "is not set",
           rows, width, block.rows, block.columns == 0 ? width : block.columns, plan.rows,
           plan.width);
  }
  if (scales->dtype != plan.dtype) {
    refuse("{} is {}, but this recipe and scale layout need {}", scales.name(),
           dtype_name(scales->dtype), dtype_name(plan.dtype));
  }
  return bytes_of(plan.dtype, is_vector ? 1 : scales->row_stride());
}

void check_cell(NamedSlot slot) {
  if (!slot->present()) refuse("{} is not set, but must be one FP32", slot.name());
  if (slot->dtype != TILECAST_DTYPE_FP32 || slot->elements() != 1) {
    refuse("{} is {} of shape {}, but must be one FP32", slot.name(), dtype_name(slot->dtype),
           slot.shape_text());
  }
}

bool has_cell(NamedSlot slot) {
  if (!slot->present()) return false;
  check_cell(slot);
  return true;
}

}  // namespace tilecast::runtime
