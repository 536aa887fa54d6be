// What a tensor handle of the ABI stands for.
#pragma once

#include <array>
#include <string>

#include "bindings/nvte/abi.h"
#include "bindings/nvte/native.h"
#include "bindings/nvte/pool.h"

namespace tilecast::nvte {

inline constexpr NVTEBasicTensor empty_slot{nullptr, kNVTEFloat32, {{0}, 1}};

/// The ABI's dtypes have the values of the native ones.
inline tilecast_dtype native(NVTEDType dtype) { return static_cast<tilecast_dtype>(dtype); }

inline bool has_data(const NVTEBasicTensor& slot) {
  return slot.data_ptr != nullptr || slot.shape.ndim != 1 || slot.shape.data[0] != 0;
}

/// Refuses a rank or a size that no shape can have.
Extents extents_of(const NVTEShape& shape, const char* name);

std::string shape_text(const NVTEShape& shape);

/// As in the ABI: "BFloat16".
std::string dtype_name(int dtype);

struct Slot {
  Extents size{1, 0};
  NVTEBasicTensor given = empty_slot;
};

struct Tensor {
  static constexpr char letter = 'T';
  static constexpr const char* noun = "tensor";

  void reset();
  void set(NVTETensorParam param, const NVTEBasicTensor& value);

  /// The slot that gives the tensor's dtype and shape.
  [[nodiscard]] NVTETensorParam leading() const {
    const bool columnwise_only =
        !has_data(slots[kNVTERowwiseData].given) && has_data(slots[kNVTEColumnwiseData].given);
    return columnwise_only ? kNVTEColumnwiseData : kNVTERowwiseData;
  }
  /// Refuses an invalid mode.
  [[nodiscard]] NVTEShape shape() const;

  NVTEScalingMode mode = NVTE_DELAYED_TENSOR_SCALING;
  std::uint64_t version = 1;  ///< Grows with each change.
  Shelf shelf;
  std::array<Slot, kNVTENumTensorParams> slots;
};

extern constinit Pool<Tensor> tensors;

void check_mode(NVTEScalingMode mode, const char* name);

}  // namespace tilecast::nvte
