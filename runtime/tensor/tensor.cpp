#include "runtime/tensor/tensor.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>

#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::dtype_table;

/// In the order of tilecast_slot.
constexpr std::array slot_names{
    "data",
    "columnwise_data",
    "scale",
    "amax",
    "scale_inv",
    "columnwise_scale_inv",
    "columnwise_amax",
    "first_dims",
    "last_dims",
    "offsets",
    "zero_point",
};
static_assert(slot_names.size() == slot_count);

std::span<const std::int64_t> extents_of(const tilecast_buffer& buffer) {
  return {buffer.shape, static_cast<std::size_t>(buffer.rank)};
}

std::int64_t width_of(const tilecast_buffer& buffer) {
  return buffer.rank == 0 ? 1 : buffer.shape[buffer.rank - 1];
}

/// Counts an extent of 0 as 1, so that no product of any of the extents can overflow later.
bool bytes_overflow(const tilecast_buffer& buffer) {
  std::int64_t bytes = (dtype_bits(buffer.dtype) + 7) / 8;
  for (int axis = 0; axis < buffer.rank; ++axis) {
    const std::int64_t stride = axis + 1 == buffer.rank ? buffer.row_stride : 0;
    const std::int64_t factor = std::max({buffer.shape[axis], stride, std::int64_t{1}});
    if (__builtin_mul_overflow(bytes, factor, &bytes)) return true;
  }
  return buffer.rank == 0 && __builtin_mul_overflow(bytes, buffer.row_stride, &bytes);
}

void check_buffer(const tilecast_buffer& buffer, const char* slot) {
  if (!has_row(dtype_table, buffer.dtype)) {
    refuse("{} has dtype {}, but a dtype is 0 to {}", slot, int{buffer.dtype},
           dtype_table.size() - 1);
  }
  if (buffer.rank < 0 || buffer.rank > TILECAST_MAX_RANK) {
    refuse("{} has rank {}, but a rank is 0 to {}", slot, buffer.rank, int{TILECAST_MAX_RANK});
  }
  const auto extents = extents_of(buffer);
  if (std::ranges::any_of(extents, [](std::int64_t extent) { return extent < 0; })) {
    refuse("{} has shape {}, but no extent may be negative", slot, extents);
  }
  if (buffer.row_stride != 0 && buffer.row_stride < width_of(buffer)) {
    refuse("{} has row_stride {}, but needs at least its width, {}, or 0 for dense rows", slot,
           buffer.row_stride, width_of(buffer));
  }
  if (bytes_overflow(buffer)) {
    refuse("{} has shape {} and row_stride {} in {}, but must span less than 2^63 bytes", slot,
           extents, buffer.row_stride, dtype_name(buffer.dtype));
  }
}

}  // namespace

constinit HandleTable<HandleKind::tensor, tilecast_tensor, Tensor> tensor_handles;

Tensor& find_tensor(tilecast_tensor handle, const char* name) {
  return tensor_handles.find(handle, name);
}

const char* dtype_name(tilecast_dtype dtype) { return row_of(dtype_table, dtype, "dtype").label; }

const char* slot_name(tilecast_slot slot) { return row_of(slot_names, slot, "slot"); }

void set_slot(Tensor& tensor, tilecast_slot slot, const tilecast_buffer& buffer) {
  check_buffer(buffer, slot_name(slot));
  Slot& target = tensor.slots[slot];
  const auto extents = extents_of(buffer);
  target.shape.reserve(extents.size());  // The only step that can throw.
  target.shape.assign(extents.begin(), extents.end());
  if (target.data != buffer.data) {
    target.located.store(TILECAST_DEVICE_AUTO, std::memory_order_relaxed);
  }
  target.data = buffer.data;
  target.dtype = buffer.dtype;
  target.rows = 1;
  for (int axis = 0; axis + 1 < buffer.rank; ++axis) target.rows *= buffer.shape[axis];
  target.width = width_of(buffer);
  target.given_row_stride = buffer.row_stride;
}

tilecast_buffer get_slot(const Tensor& tensor, tilecast_slot slot) {
  row_of(slot_names, slot, "slot");
  const Slot& source = tensor[slot];
  const auto rank = static_cast<std::int32_t>(source.shape.size());
  tilecast_buffer buffer{source.data, source.dtype, rank, {}, source.given_row_stride};
  std::copy(source.shape.begin(), source.shape.end(), buffer.shape);
  return buffer;
}

tilecast_buffer logical_shape(const Tensor& tensor) {
  const bool columnwise =
      !tensor[TILECAST_SLOT_DATA].present() && tensor[TILECAST_SLOT_COLUMNWISE_DATA].present();
  tilecast_buffer buffer =
      get_slot(tensor, columnwise ? TILECAST_SLOT_COLUMNWISE_DATA : TILECAST_SLOT_DATA);
  if (columnwise && tensor.columnwise_transposed && tensor.members == 0 && buffer.rank > 1) {
    std::rotate(buffer.shape, buffer.shape + 1, buffer.shape + buffer.rank);
  }
  buffer.data = nullptr;
  buffer.row_stride = 0;
  return buffer;
}

}  // namespace tilecast::runtime
