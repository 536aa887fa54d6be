// A call's tensors and their slots, with the names that messages give them.
#pragma once

#include <algorithm>
#include <initializer_list>

#include "bindings/nvte/tensor.h"

namespace tilecast::nvte {

inline bool is_fp8(NVTEDType dtype) { return dtype == kNVTEFloat8E4M3 || dtype == kNVTEFloat8E5M2; }

/// Each function that gives a matrix first checks that the slot can be one.
class NamedSlot {
 public:
  NamedSlot(const Slot& slot, const char* tensor, int param)
      : slot_(&slot), tensor_(tensor), param_(param) {}

  [[nodiscard]] bool has_data() const { return nvte::has_data(slot_->given); }
  [[nodiscard]] void* pointer() const { return slot_->given.data_ptr; }
  [[nodiscard]] NVTEDType dtype() const { return slot_->given.dtype; }
  [[nodiscard]] const NVTEShape& shape() const { return slot_->given.shape; }
  [[nodiscard]] Extents size() const { return slot_->size; }
  [[nodiscard]] std::string name() const;

  void check_has_data() const {
    if (!has_data()) refuse("{} is not set", name());
  }
  void check_dtype(std::initializer_list<NVTEDType> allowed) const {
    if (std::ranges::find(allowed, dtype()) == allowed.end()) refuse_dtype(allowed);
  }
  void check_elements(Extents needed) const {
    if (size().elements() != needed.elements()) refuse_shape(needed);
  }

  /// As it is declared.
  [[nodiscard]] Matrix matrix() const {
    check_has_data();
    return {pointer(), native(dtype()), size()};
  }
  /// The same, if it is Float32, Float16 or BFloat16.
  [[nodiscard]] Matrix values() const {
    check_dtype({kNVTEFloat32, kNVTEFloat16, kNVTEBFloat16});
    return matrix();
  }
  /// It must be declared with these rows and this width.
  [[nodiscard]] Matrix exactly(Extents needed) const;
  /// It may be declared in any shape with as many elements.
  [[nodiscard]] Matrix reshaped(Extents needed) const;
  [[nodiscard]] Matrix vector(NVTEDType needed, std::int64_t count) const;
  /// The first `needed` entries of a padded grid, taken as `as` whatever they are declared as.
  [[nodiscard]] Matrix corner(Extents needed, NVTEDType as) const;
  /// The start of a buffer that may have more elements, in any shape.
  [[nodiscard]] Matrix leading(Extents needed) const;
  /// One Float32, or an empty slot if the pointer is null.
  [[nodiscard]] Matrix optional_number() const;

 private:
  [[noreturn]] void refuse_dtype(std::initializer_list<NVTEDType> allowed) const;
  [[noreturn]] void refuse_shape(Extents needed, const char* bound = "") const;

  const Slot* slot_;
  const char* tensor_;
  int param_;  ///< Of a plain or a grouped tensor.
};

/// A live tensor in a valid mode.
class Argument {
 public:
  Argument(NVTETensor handle, const char* name) : tensor_(&tensors.get(handle, name)), name_(name) {
    check_mode(tensor_->mode, name);
  }

  Tensor* operator->() const { return tensor_; }
  NamedSlot operator[](NVTETensorParam param) const {
    return {tensor_->slots[param], name_, param};
  }
  [[nodiscard]] NamedSlot data() const { return (*this)[kNVTERowwiseData]; }
  [[nodiscard]] const char* name() const { return name_; }

  /// The rowwise data as it is declared.
  [[nodiscard]] Staged stage() const {
    data().check_has_data();
    return Staged(tensor_->shelf.declared());
  }
  [[nodiscard]] Staged stage(Role role, const Matrix& matrix) const {
    Staged staged(tensor_->shelf, role);
    staged->set_data(matrix);
    return staged;
  }
  [[nodiscard]] Staged stage(Role role, const Description& description) const {
    Staged staged(tensor_->shelf, role);
    staged->describe(description, {});
    return staged;
  }
  /// Calls `describe()` only if the tensor or `facts` have changed since it last had this role.
  /// They hold all else that it looks at.
  template <class Describe>
  [[nodiscard]] Staged stage(Role role, const decltype(Origin::facts)& facts,
                             Describe describe) const {
    Staged staged(tensor_->shelf, role);
    const Origin origin{tensor_->version, facts};
    if (staged->origin() != origin) staged->describe(describe(), origin);
    return staged;
  }

  /// Answers a workspace query.
  void request(NVTEDType dtype, std::initializer_list<std::int64_t> shape) const;

 private:
  Tensor* tensor_;
  const char* name_;
};

}  // namespace tilecast::nvte
