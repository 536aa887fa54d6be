#include "bindings/nvte/grouped_tensor.h"

#include "bindings/nvte/describe.h"

namespace tilecast::nvte {
namespace {

constinit Pool<GroupedTensor> groups;

/// Null counts as a tensor with no members.
const GroupedTensor& group_of(const char* call, NVTEGroupedTensor handle) {
  static constexpr GroupedTensor none{};
  if (handle == nullptr) return none;
  return *guard(call, [&] { return &groups.get(handle, "tensor"); });
}

/// In 2.11 the calls for params had other arguments. Where the handle is now, the setter passed the
/// handle's address, and the getter that of its result. No address is a handle.
void refuse_older_caller(const char* call, NVTEGroupedTensor handle) {
  if (handle == nullptr || groups.find(handle) != nullptr) return;
  refuse(
      "{}: tensor is {}, which is no grouped tensor or has been destroyed. This call's arguments "
      "have changed, so compile against Transformer Engine 2.21's headers",
      call, handle);
}

}  // namespace

Group::Group(NVTEGroupedTensor handle, const char* name)
    : tensor_(&groups.get(handle, name)), name_(name) {
  check_mode(tensor_->mode, name);
}

Matrix Group::values(Extents capacity) const {
  const Extents own = this->capacity();
  if (own.width != capacity.width || own.rows < capacity.rows) {
    refuse("{} has the logical shape [{}, {}], but needs [{}, {}]", name_, own.rows, own.width,
           capacity.rows, capacity.width);
  }
  const NamedSlot data = (*this)[kNVTEGroupedRowwiseData];
  data.check_dtype({kNVTEFloat32, kNVTEFloat16, kNVTEBFloat16});
  return data.leading(capacity);
}

Matrix Group::numbers(NVTEGroupedTensorParam param) const {
  const NamedSlot slot = (*this)[param];
  if (slot.pointer() == nullptr) return {};
  slot.check_dtype({kNVTEFloat32});
  return slot.leading({1, count()});
}

Matrix Group::scales(NVTEGroupedTensorParam param) const {
  const NamedSlot slot = (*this)[param];
  slot.check_has_data();
  Matrix all = slot.leading({1, slot.size().elements()});
  if (tensor_->mode == NVTE_MXFP8_1D_SCALING) {
    slot.check_dtype({kNVTEFloat8E8M0, kNVTEByte});
    all.dtype = TILECAST_DTYPE_E8M0;
  } else if (tensor_->mode == NVTE_NVFP4_1D_SCALING) {
    check_nvfp4_scales(slot);
  } else {
    slot.check_dtype({kNVTEFloat32});
  }
  return all;
}

Description Group::format() const {
  const NVTEScalingMode mode = tensor_->mode;
  Description described{.recipe = check_mode(mode, name_),
                        .layout = TILECAST_SCALES_PADDED,
                        .transposed = mode != NVTE_MXFP8_1D_SCALING,
                        .slots = {}};
  if (mode == NVTE_BLOCK_SCALING_1D) described.layout = TILECAST_SCALES_COLUMN_MAJOR;
  if (tensor_->swizzled && (mode == NVTE_MXFP8_1D_SCALING || mode == NVTE_NVFP4_1D_SCALING)) {
    described.layout = TILECAST_SCALES_SWIZZLED_128X4;
  }
  return described;
}

Description Group::describe() const {
  Description described = format();
  // The ABI's slots have the native numbers.
  const auto add = [&](NVTEGroupedTensorParam data, NVTEGroupedTensorParam inverse) {
    const NamedSlot codes = (*this)[data];
    codes.check_has_data();
    // The original's own callers count the bytes of flat FP4 data.
    const bool in_bytes =
        codes.dtype() == kNVTEFloat4E2M1 && 2 * codes.size().elements() == capacity().elements();
    described.slots[data] = in_bytes ? codes.matrix().at(0, capacity()) : codes.leading(capacity());
    if (tensor_->mode != NVTE_DELAYED_TENSOR_SCALING) {
      described.slots[inverse] = scales(inverse);
    } else if (is_fp8(codes.dtype())) {
      described.slots[inverse] = numbers(inverse);
      described[TILECAST_SLOT_SCALE] = numbers(kNVTEGroupedScale);
    }
  };
  const bool columnwise = (*this)[kNVTEGroupedColumnwiseData].has_data();
  if (!columnwise || (*this)[kNVTEGroupedRowwiseData].has_data())
    add(kNVTEGroupedRowwiseData, kNVTEGroupedRowwiseScaleInv);
  if (columnwise) add(kNVTEGroupedColumnwiseData, kNVTEGroupedColumnwiseScaleInv);
  if (tensor_->mode == NVTE_NVFP4_1D_SCALING) {
    described[TILECAST_SLOT_AMAX] = numbers(kNVTEGroupedAmax);
    described[TILECAST_SLOT_COLUMNWISE_AMAX] = numbers(kNVTEGroupedColumnwiseAmax);
  }
  return described;
}

Members members_of(std::initializer_list<Group> all) {
  const Group& first = *all.begin();
  Members members{.count = first.count()};
  for (const Group& group : all) {
    if (group.count() != members.count) {
      refuse("{} has {} members, but {} has {}", group.name(), group.count(), first.name(),
             members.count);
    }
    // Callers size block scales for members of whole tiles, with no room for more padding.
    if (group->mode != NVTE_DELAYED_TENSOR_SCALING) members.alignment = 128;
    if (members.vary()) continue;
    const auto table = [&](NVTEGroupedTensorParam param) {
      return group[param].has_data() ? group[param].leading({1, members.count}) : Matrix();
    };
    members.first_dims = table(kNVTEGroupedFirstDims);
    members.last_dims = table(kNVTEGroupedLastDims);
    if (members.vary()) members.offsets = table(kNVTEGroupedTensorOffsets);
  }
  return members;
}

}  // namespace tilecast::nvte

using namespace tilecast::nvte;

NVTEGroupedTensor nvte_create_grouped_tensor(NVTEScalingMode scaling_mode, size_t num_tensors,
                                             NVTEShape logical_shape) {
  return guard(__func__, [&] {
    if (num_tensors == 0) refuse("num_tensors is 0, but must be at least 1");
    extents_of(logical_shape, "logical_shape");
    if (logical_shape.ndim != 2)
      refuse("logical_shape is {}, but must have two dimensions", shape_text(logical_shape));
    NVTEGroupedTensor handle = groups.create();
    *groups.find(handle) = {scaling_mode, num_tensors, logical_shape, false, {}};
    return handle;
  });
}

void nvte_destroy_grouped_tensor(NVTEGroupedTensor tensor) {
  guard(__func__, [&] { groups.destroy(tensor, "tensor"); });
}

void nvte_set_grouped_tensor_param(NVTEGroupedTensor tensor, NVTEGroupedTensorParam param,
                                   const void* buffer, size_t size) {
  refuse_older_caller(__func__, tensor);
  guard(__func__, [&] {
    GroupedTensor& group = groups.get(tensor, "tensor");
    check_param(param, kNVTENumGroupedTensorParams);
    if (param == kNVTEGroupedWithGEMMSwizzledScales) {
      group.swizzled = value_in<std::uint8_t>(buffer, size) != 0;
      return;
    }
    const auto slot = value_in<NVTEBasicTensor>(buffer, size);
    if (param >= kNVTEGroupedFirstDims && has_data(slot) && slot.dtype != kNVTEInt64) {
      refuse("the slot is {}, but dims and offsets must be Int64", dtype_name(slot.dtype));
    }
    group.slots[param] = {extents_of(slot.shape, "the slot"), slot};
  });
}

void nvte_get_grouped_tensor_param(NVTEGroupedTensor tensor, NVTEGroupedTensorParam param,
                                   void* buffer, size_t size, size_t* size_written) {
  refuse_older_caller(__func__, tensor);
  const GroupedTensor& group = group_of(__func__, tensor);
  guard(__func__, [&] {
    check_param(param, kNVTENumGroupedTensorParams);
    const auto give = [&](const auto& value) { give_value(value, buffer, size, size_written); };
    if (param == kNVTEGroupedWithGEMMSwizzledScales) return give(group.swizzled);
    give(group.slots[param].given);
  });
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
