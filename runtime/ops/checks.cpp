#include "runtime/ops/checks.h"

#include "codegen/formats/formats.h"
#include "runtime/ops/axes.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

[[noreturn]] void refuse_slot(NamedSlot slot, const std::string& needed) {
  if (!slot->present()) refuse("{} is not set, but must be {}", slot.name(), needed);
  refuse("{} is {} of shape {}, but must be {}", slot.name(), dtype_name(slot->dtype),
         slot.shape_text(), needed);
}

[[noreturn]] void refuse_vector(NamedSlot slot, tilecast_dtype dtype, std::int64_t count) {
  refuse_slot(slot, count == 1 ? fmt::format("one {}", dtype_name(dtype))
                               : fmt::format("{} [{}]", dtype_name(dtype), count));
}

}  // namespace

tile::Extents logical_matrix(NamedTensor tensor) {
  const NamedSlot data = leading_data(tensor);
  if (!data->present()) refuse("{} is not set, so the tensor has no shape yet", data.name());
  const tilecast_buffer shape = logical_shape(*tensor.tensor);
  tile::Extents matrix{1, 1};
  for (int axis = 0; axis < shape.rank; ++axis) {
    (axis + 1 == shape.rank ? matrix.columns : matrix.rows) *= shape.shape[axis];
  }
  return matrix;
}

codegen::Format plain_format(NamedSlot data) {
  check_present(data);
  if (!is_plain(data->dtype)) {
    refuse("{} is {}, but must be FP32, FP16 or BF16", data.name(), dtype_name(data->dtype));
  }
  if (data.tensor().recipe != TILECAST_RECIPE_PER_TENSOR) {
    refuse("{} is {}, which has no scales, so the recipe of {} must be per-tensor, not {}",
           data.name(), dtype_name(data->dtype), data.tensor_name,
           recipe_name(data.tensor().recipe));
  }
  return format_of(data->dtype);
}

codegen::Format quantized_format(NamedSlot data) {
  check_present(data);
  const tilecast_recipe recipe = data.tensor().recipe;
  if (!has_codes(recipe_of(recipe), format_of(data->dtype))) {
    refuse("{} is {}, but must be {} in the {} recipe", data.name(), dtype_name(data->dtype),
           codes_text(recipe_of(recipe), &tilecast_dtype_info::label), recipe_name(recipe));
  }
  return format_of(data->dtype);
}

void check_present(NamedSlot slot) {
  if (!slot->present()) refuse("{} is not set", slot.name());
}

void check_same_dtype(NamedSlot slot, NamedSlot model) {
  if (slot->dtype != model->dtype) {
    refuse("{} is {}, but must be {} like {}", slot.name(), dtype_name(slot->dtype),
           dtype_name(model->dtype), model.name());
  }
}

void check_elements(NamedSlot slot, tilecast_dtype dtype, std::int64_t count) {
  if (slot->dtype != dtype || slot->elements() != count) refuse_vector(slot, dtype, count);
  if (!slot->dense()) {
    refuse("{} has row_stride {}, but must be dense", slot.name(), slot->row_stride());
  }
}

void check_vector(NamedSlot slot, tilecast_dtype dtype, std::int64_t count) {
  if (count > 1 && !is_vector(slot)) refuse_vector(slot, dtype, count);
  check_elements(slot, dtype, count);
}

void check_matrix(NamedSlot slot, tilecast_dtype dtype, tile::Extents shape) {
  if (shape.rows == 1) return check_vector(slot, dtype, shape.columns);
  if (slot->dtype != dtype || !has_axes(slot, shape.rows, shape.columns)) {
    refuse_slot(slot, fmt::format("{} [{}, {}]", dtype_name(dtype), shape.rows, shape.columns));
  }
  check_elements(slot, dtype, slot->elements());
}

void check_bias(NamedSlot bias, tile::Extents shape) {
  check_matrix(bias, bias->dtype, shape);
  if (bias->width != shape.columns) {
    refuse("{} has shape {}, but its last axis must be that of the {} channels", bias.name(),
           bias.shape_text(), shape.columns);
  }
}

void check_per_row(NamedSlot slot, tilecast_dtype dtype, NamedSlot matrix) {
  check_elements(slot, dtype, matrix->rows);
  if (!has_entry_per_row(slot, matrix)) {
    refuse_slot(slot, fmt::format("[{}], or have the leading axes of {}, which has shape {}",
                                  matrix->rows, matrix.name(), matrix.shape_text()));
  }
}

void check_not_grouped(NamedTensor tensor) {
  if (tensor->members != 0) {
    refuse("{} is grouped, with {} members, but this call takes plain tensors", tensor.name,
           tensor->members);
  }
}

}  // namespace tilecast::runtime
