// Grouped tensors, which this version of the ABI only describes.
#include "bindings/nvte/tensor.h"

using namespace tilecast::nvte;

namespace {

struct GroupedTensor {
  static constexpr char letter = 'G';
  static constexpr const char* noun = "grouped tensor";

  void reset() { *this = {}; }

  NVTEScalingMode mode = NVTE_DELAYED_TENSOR_SCALING;
  std::size_t members = 0;
  NVTEShape shape = empty_slot.shape;
  std::array<Slot, kNVTENumGroupedTensorParams> slots;
};

constinit Pool<GroupedTensor> groups;

/// Null counts as a tensor with no members.
const GroupedTensor& group_of(const char* call, NVTEGroupedTensor handle) {
  static constexpr GroupedTensor none{};
  if (handle == nullptr) return none;
  return *guard(call, [&] { return &groups.get(handle, "tensor"); });
}

}  // namespace

NVTEGroupedTensor nvte_create_grouped_tensor(NVTEScalingMode scaling_mode, size_t num_tensors,
                                             NVTEShape logical_shape) {
  return guard(__func__, [&] {
    if (num_tensors == 0) refuse("num_tensors is 0, but must be at least 1");
    if (extents_of(logical_shape, "logical_shape").elements() == 0 || logical_shape.ndim != 2) {
      refuse("logical_shape is {}, but must have two positive dimensions",
             shape_text(logical_shape));
    }
    NVTEGroupedTensor handle = groups.create();
    *groups.find(handle) = {scaling_mode, num_tensors, logical_shape, {}};
    return handle;
  });
}

void nvte_destroy_grouped_tensor(NVTEGroupedTensor tensor) {
  guard(__func__, [&] { groups.destroy(tensor, "tensor"); });
}

void nvte_set_grouped_tensor_param(NVTEGroupedTensor* tensor, NVTEGroupedTensorParam param,
                                   const NVTEBasicTensor* value) {
  guard(__func__, [&] {
    GroupedTensor& group = groups.get(required(tensor, "tensor"), "tensor");
    const NVTEBasicTensor& slot = required(value, "value");
    check_param(param, kNVTENumGroupedTensorParams);
    const bool counts = param == kNVTEGroupedFirstDims || param == kNVTEGroupedLastDims ||
                        param == kNVTEGroupedTensorOffsets;
    if (counts && slot.dtype != kNVTEInt64) {
      refuse("the slot is {}, but dims and offsets must be Int64", dtype_name(slot.dtype));
    }
    group.slots[param] = {extents_of(slot.shape, "the slot"), slot};
  });
}

NVTEBasicTensor nvte_get_grouped_tensor_param(NVTEGroupedTensor tensor,
                                              NVTEGroupedTensorParam param) {
  if (tensor == nullptr) return empty_slot;
  guard(__func__, [&] { check_param(param, kNVTENumGroupedTensorParams); });
  return group_of(__func__, tensor).slots[param].given;
}

size_t nvte_grouped_tensor_num_tensors(NVTEGroupedTensor tensor) {
  return group_of(__func__, tensor).members;
}

NVTEDType nvte_grouped_tensor_type(NVTEGroupedTensor tensor) {
  const GroupedTensor& group = group_of(__func__, tensor);
  const NVTEBasicTensor& rowwise = group.slots[kNVTEGroupedRowwiseData].given;
  const NVTEBasicTensor& columnwise = group.slots[kNVTEGroupedColumnwiseData].given;
  return !has_data(rowwise) && has_data(columnwise) ? columnwise.dtype : rowwise.dtype;
}

NVTEScalingMode nvte_grouped_tensor_scaling_mode(NVTEGroupedTensor tensor) {
  return group_of(__func__, tensor).mode;
}

NVTEShape nvte_get_grouped_tensor_logical_shape(NVTEGroupedTensor tensor) {
  return group_of(__func__, tensor).shape;
}
