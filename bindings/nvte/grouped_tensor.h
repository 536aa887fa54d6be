// What a grouped tensor's handle stands for, and the native tensor that has the same bytes.
#pragma once

#include "bindings/nvte/argument.h"

namespace tilecast::nvte {

struct GroupedTensor {
  static constexpr char letter = 'G';
  static constexpr const char* noun = "grouped tensor";

  void reset() { *this = {}; }

  NVTEScalingMode mode = NVTE_DELAYED_TENSOR_SCALING;
  std::size_t members = 0;
  NVTEShape shape = empty_slot.shape;
  bool swizzled = false;
  std::array<Slot, kNVTEGroupedTensorOffsets + 1> slots;
};

/// A call's grouped tensor, which is live and in a valid mode.
class Group {
 public:
  Group(NVTEGroupedTensor handle, const char* name);

  const GroupedTensor* operator->() const { return tensor_; }
  NamedSlot operator[](NVTEGroupedTensorParam param) const {
    return {tensor_->slots[param], name_, param};
  }
  [[nodiscard]] const char* name() const { return name_; }
  [[nodiscard]] std::int64_t count() const { return static_cast<std::int64_t>(tensor_->members); }
  [[nodiscard]] Extents capacity() const { return extents_of(tensor_->shape, name_); }

  /// The rowwise data of an unquantized tensor, over the call's `capacity`.
  [[nodiscard]] Matrix values(Extents capacity) const;
  /// A Float32 for each member, or an empty slot if the pointer is null.
  [[nodiscard]] Matrix numbers(NVTEGroupedTensorParam param) const;
  /// All of a slot of block scales.
  [[nodiscard]] Matrix scales(NVTEGroupedTensorParam param) const;
  /// The recipe and layout, and no slots.
  [[nodiscard]] Description format() const;
  /// With the data and scales of each direction that has data.
  [[nodiscard]] Description describe() const;

 private:
  const GroupedTensor* tensor_;
  const char* name_;
};

/// The dims and offsets of the first of a call's tensors that has any.
Members members_of(std::initializer_list<Group> all);

}  // namespace tilecast::nvte
