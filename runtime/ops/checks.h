// Checks of single slots that several operations share.
#pragma once

#include "codegen/dialect/layout.h"
#include "runtime/plan/call.h"

namespace tilecast::runtime {

/// The data slot of the argument called `name`.
inline NamedSlot data_of(tilecast_tensor handle, const char* name) {
  return NamedTensor(handle, name)[TILECAST_SLOT_DATA];
}

/// The data slot, unless only the columnwise one is set.
inline NamedSlot leading_data(NamedTensor tensor) {
  const NamedSlot data = tensor[TILECAST_SLOT_DATA];
  const NamedSlot columnwise = tensor[TILECAST_SLOT_COLUMNWISE_DATA];
  return !data->present() && columnwise->present() ? columnwise : data;
}

/// The rows and width of the tensor's logical shape. Refuses a tensor with no data slot set.
tile::Extents logical_matrix(NamedTensor tensor);

inline bool is_plain(tilecast_dtype dtype) { return is_plain(format_of(dtype)); }

/// The format of a data slot that must be FP32, FP16 or BF16, in a tensor with no scaling.
codegen::Format plain_format(NamedSlot data);

/// The format of a data slot that must hold the codes of its tensor's recipe.
codegen::Format quantized_format(NamedSlot data);

/// As messages show it: "MXFP8", "per-row".
inline const char* recipe_name(tilecast_recipe recipe) { return info(recipe_of(recipe)).label; }

void check_present(NamedSlot slot);
void check_same_dtype(NamedSlot slot, NamedSlot model);

// These refuse a slot that is not dense, of `dtype`, and of a shape, in which axes of 1 are
// ignored.

/// For memory whose shape means nothing, or is checked already.
void check_elements(NamedSlot slot, tilecast_dtype dtype, std::int64_t count);
void check_vector(NamedSlot slot, tilecast_dtype dtype, std::int64_t count);
void check_matrix(NamedSlot slot, tilecast_dtype dtype, tile::Extents shape);
/// Not a column, which frameworks add to each row.
void check_bias(NamedSlot bias, tile::Extents shape);
/// A number for each row of `matrix`: a vector, or in its leading axes.
void check_per_row(NamedSlot slot, tilecast_dtype dtype, NamedSlot matrix);

void check_not_grouped(NamedTensor tensor);

}  // namespace tilecast::runtime
