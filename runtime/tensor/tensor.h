// What a tensor handle stands for.
#pragma once

#include <array>
#include <atomic>
#include <boost/container/small_vector.hpp>
#include <cstddef>
#include <cstdint>

#include "codegen/formats/formats.h"
#include "runtime/support/error.h"
#include "runtime/tensor/handle_table.h"
#include "tilecast/tensor.h"

namespace tilecast::runtime {

using codegen::format_of;
using codegen::recipe_of;

using Shape = boost::container::small_vector<std::int64_t, 3>;

inline constexpr std::size_t slot_count = 11;

struct Tensor;

/// A checked tilecast_buffer: its dtype is known, no extent is negative, and its bytes, strides
/// included, can be counted in 63 bits.
struct Slot {
  const Tensor* owner = nullptr;
  void* data = nullptr;
  tilecast_dtype dtype = TILECAST_DTYPE_FP32;
  /// The GPU that holds `data` once an operation has asked the driver, else TILECAST_DEVICE_AUTO.
  mutable std::atomic<tilecast_device> located{TILECAST_DEVICE_AUTO};
  Shape shape{0};
  std::int64_t rows = 1;
  std::int64_t width = 0;
  std::int64_t given_row_stride = 0;

  [[nodiscard]] bool present() const { return data != nullptr || shape.size() != 1 || width != 0; }
  [[nodiscard]] std::int64_t elements() const { return rows * width; }
  [[nodiscard]] bool dense() const { return rows <= 1 || row_stride() == width; }
  [[nodiscard]] std::int64_t row_stride() const {
    return given_row_stride != 0 ? given_row_stride : width;
  }
};

struct Tensor {
  Tensor() {
    for (Slot& slot : slots) slot.owner = this;
  }

  tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR;
  tilecast_device device = TILECAST_DEVICE_AUTO;
  tilecast_scale_layout scale_layout = TILECAST_SCALES_ROW_MAJOR;
  bool columnwise_transposed = true;
  codegen::WeightOrder weight_order = codegen::WeightOrder::standard;
  std::int64_t group_size = 128;
  std::int64_t members = 0;
  std::int64_t member_alignment = 1;
  std::array<Slot, slot_count> slots;

  const Slot& operator[](tilecast_slot slot) const { return slots[slot]; }
};

extern constinit HandleTable<HandleKind::tensor, tilecast_tensor, Tensor> tensor_handles;

/// Looks up the argument called `name`, with no lock and no allocation. Throws if it is stale.
Tensor& find_tensor(tilecast_tensor handle, const char* name);

/// Names as messages show them: "BF16", "scale_inv".
const char* dtype_name(tilecast_dtype dtype);
const char* slot_name(tilecast_slot slot);

// The rest checks what the caller gave, and changes nothing if it throws.

void set_slot(Tensor& tensor, tilecast_slot slot, const tilecast_buffer& buffer);
tilecast_buffer get_slot(const Tensor& tensor, tilecast_slot slot);
/// As tilecast_tensor_get_shape() describes it.
tilecast_buffer logical_shape(const Tensor& tensor);

/// 0 for an unknown dtype.
inline int dtype_bits(tilecast_dtype dtype) {
  return has_row(codegen::dtype_table, dtype) ? codegen::dtype_table[dtype].bits : 0;
}

}  // namespace tilecast::runtime
