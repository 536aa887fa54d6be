#include "bindings/nvte/argument.h"

#include <algorithm>

namespace tilecast::nvte {

std::string NamedSlot::name() const {
  static constexpr std::array<const char*, kNVTEGroupedTensorOffsets + 1> names{
      "data",      "columnwise_data",      "scale",           "amax",
      "scale_inv", "columnwise_scale_inv", "columnwise_amax", "first_dims",
      "last_dims", "tensor_offsets"};
  return fmt::format("{}.{}", tensor_, names[param_]);
}

void NamedSlot::refuse_shape(Extents needed, const char* bound) const {
  refuse("{} {}, but needs {}[{}{}]", name(),
         has_data() ? "has shape " + shape_text(shape()) : "is not set", bound,
         needed.rows == 1 && *bound == 0 ? "" : fmt::format("{}, ", needed.rows), needed.width);
}

void NamedSlot::refuse_dtype(std::initializer_list<NVTEDType> allowed) const {
  check_has_data();
  std::string choices;
  for (const NVTEDType choice : allowed)
    choices += (choices.empty() ? "" : " or ") + dtype_name(choice);
  refuse("{} is {}, but must be {}", name(), dtype_name(dtype()), choices);
}

Matrix NamedSlot::exactly(Extents needed) const {
  if (size() != needed) refuse_shape(needed);
  return {pointer(), native(dtype()), needed};
}

Matrix NamedSlot::reshaped(Extents needed) const {
  check_elements(needed);
  return {pointer(), native(dtype()), needed};
}

Matrix NamedSlot::vector(NVTEDType needed, std::int64_t count) const {
  check_dtype({needed});
  return reshaped({1, count});
}

Matrix NamedSlot::corner(Extents needed, NVTEDType as) const {
  if (needed.elements() == 0) return {pointer(), native(as), needed};
  if (size().rows < needed.rows || size().width < needed.width) {
    refuse_shape(needed, "at least ");
  }
  return {pointer(), native(as), needed, size().width};
}

Matrix NamedSlot::leading(Extents needed) const {
  if (size().elements() < needed.elements()) refuse_shape(needed, "at least ");
  return {pointer(), native(dtype()), needed};
}

Matrix NamedSlot::optional_number() const {
  if (pointer() == nullptr) return {};
  check_dtype({kNVTEFloat32});
  return {pointer(), TILECAST_DTYPE_FP32, {1, 1}};
}

void Argument::request(NVTEDType dtype, std::initializer_list<std::int64_t> shape) const {
  NVTEBasicTensor slot{data().pointer(), dtype, {{}, shape.size()}};
  std::ranges::copy(shape, slot.shape.data);
  tensor_->set(kNVTERowwiseData, slot);
}

}  // namespace tilecast::nvte
