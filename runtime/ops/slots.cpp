// Operations on one tensor's slots that need no kernel.
#include "runtime/ops/operations.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {

void zero(NamedTensor tensor, tilecast_stream stream) {
  const NamedSlot data = tensor[TILECAST_SLOT_DATA];
  const NamedSlot amax = tensor[TILECAST_SLOT_AMAX];
  const bool has_data = data->elements() != 0;
  const bool has_amax = has_cell(amax);
  if (!has_data && !has_amax) return;
  const bool dense = data->row_stride() == data->width;
  if (has_data && !dense && dtype_bits(data->dtype) < 8 &&
      (data->width % 2 != 0 || data->row_stride() % 2 != 0)) {
    refuse("{} has gaps between its rows, so its width and row stride must be even", data.name());
  }

  Call call;
  if (has_data) call.bind(codegen::Operand::output, data, Access::write);
  if (has_amax) call.bind(codegen::Operand::amax, amax, Access::write);
  Device& device = call.device();
  if (has_data) {
    const std::size_t bytes = bytes_of(data->dtype, dense ? data->elements() : data->width);
    device.fill(data->data, 0, bytes, dense ? 1 : data->rows,
                dense ? bytes : bytes_of(data->dtype, data->row_stride()), stream);
  }
  if (has_amax) device.fill(amax->data, 0, sizeof(float), 1, sizeof(float), stream);
}

tilecast_buffer plan_slot(NamedTensor tensor, tilecast_slot slot) {
  tilecast_buffer needed{nullptr, TILECAST_DTYPE_FP32, 1, {1}, 0};
  if (slot == TILECAST_SLOT_SCALE || slot == TILECAST_SLOT_AMAX ||
      slot == TILECAST_SLOT_COLUMNWISE_AMAX) {
    return needed;
  }
  if (slot != TILECAST_SLOT_SCALE_INV && slot != TILECAST_SLOT_COLUMNWISE_SCALE_INV) {
    refuse("slot is {}, but must be a scale or amax slot", static_cast<int>(slot));
  }
  if (tensor->recipe == TILECAST_RECIPE_PER_TENSOR) return needed;
  if (!tensor[TILECAST_SLOT_DATA]->present() && !tensor[TILECAST_SLOT_COLUMNWISE_DATA]->present()) {
    refuse("{} is not set, so the tensor has no shape yet", tensor[TILECAST_SLOT_DATA].name());
  }
  const tilecast_buffer shape = logical_shape(*tensor.tensor);
  std::int64_t rows = 1;
  std::int64_t width = 1;
  for (int axis = 0; axis < shape.rank; ++axis) {
    (axis + 1 == shape.rank ? width : rows) *= shape.shape[axis];
  }
  if (slot == TILECAST_SLOT_COLUMNWISE_SCALE_INV) std::swap(rows, width);
  const SlotPlan plan = plan_scales(*tensor.tensor, rows, width);
  return {nullptr, plan.dtype, 2, {plan.rows, plan.width}, 0};
}

}  // namespace tilecast::runtime
