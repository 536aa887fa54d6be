// What a tensor handle of the ABI stands for.
#pragma once

#include <array>
#include <cstring>
#include <string>

#include "bindings/nvte/abi.h"
#include "bindings/nvte/native.h"
#include "bindings/nvte/pool.h"

namespace tilecast::nvte {

inline constexpr NVTEBasicTensor empty_slot{nullptr, kNVTEFloat32, {{0}, 1}};

struct AbiDtype {
  const char* name;
  tilecast_dtype native;
};

/// One that the library does not have.
inline constexpr auto refused_dtype = static_cast<tilecast_dtype>(-1);

/// By the ABI's numbers.
inline constexpr std::array<AbiDtype, kNVTENumTypes> abi_dtypes{
    {{"Byte", TILECAST_DTYPE_UINT8},
     {"Int16", TILECAST_DTYPE_INT16},
     {"Int32", TILECAST_DTYPE_INT32},
     {"Int64", TILECAST_DTYPE_INT64},
     {"Float32", TILECAST_DTYPE_FP32},
     {"Float16", TILECAST_DTYPE_FP16},
     {"BFloat16", TILECAST_DTYPE_BF16},
     {"Float8E4M3", TILECAST_DTYPE_E4M3},
     {"Float8E5M2", TILECAST_DTYPE_E5M2},
     {"Float8E8M0", TILECAST_DTYPE_E8M0},
     {"Float4E2M1", TILECAST_DTYPE_E2M1},
     {"Float8UE5M3", refused_dtype}}};

inline tilecast_dtype native(NVTEDType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  return index < abi_dtypes.size() ? abi_dtypes[index].native : refused_dtype;
}

inline bool has_data(const NVTEBasicTensor& slot) {
  return slot.data_ptr != nullptr || slot.shape.ndim != 1 || slot.shape.data[0] != 0;
}

inline void check_param(int param, int count, const char* name = "param") {
  if (param < 0 || param >= count) refuse("{} is {}, but must be 0 to {}", name, param, count - 1);
}

inline void check_room(std::size_t size, std::size_t needed) {
  if (size < needed) refuse("size is {}, but the value has {} bytes", size, needed);
}

/// What a setter was given.
template <class Value>
Value value_in(const void* buffer, std::size_t size) {
  check_room(size, sizeof(Value));
  Value value;
  std::memcpy(&value, &required(static_cast<const char*>(buffer), "buffer"), sizeof value);
  return value;
}

/// Answers a getter.
template <class Value>
void give_value(const Value& value, void* buffer, std::size_t size, std::size_t* size_written) {
  if (size_written != nullptr) *size_written = sizeof value;
  if (buffer == nullptr) return;
  check_room(size, sizeof value);
  std::memcpy(buffer, &value, sizeof value);
}

/// Refuses a rank or a size that no shape can have.
Extents extents_of(const NVTEShape& shape, const char* name);

std::string shape_text(const NVTEShape& shape);

/// As in the ABI: "BFloat16".
std::string dtype_name(int dtype);

/// The params that are slots come first.
inline constexpr int slot_count = kNVTEColumnwiseAmax + 1;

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
  /// The scale that NVFP4's amax gets, or 0 in other modes.
  [[nodiscard]] int largest_scale() const;

  NVTEScalingMode mode = NVTE_DELAYED_TENSOR_SCALING;
  std::uint64_t version = 1;  ///< Grows with each change.
  bool swizzled = false;
  bool row_scaled = false;
  int e4m3_max = 0;
  Shelf shelf;
  std::array<Slot, slot_count> slots;
};

extern constinit Pool<Tensor> tensors;

/// Refuses a mode that has no recipe, and gives that of any other.
tilecast_recipe check_mode(NVTEScalingMode mode, const char* name);

}  // namespace tilecast::nvte
