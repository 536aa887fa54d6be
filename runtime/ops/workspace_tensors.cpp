#include "runtime/ops/workspace_tensors.h"

#include <bit>
#include <utility>

#include "runtime/ops/operations.h"

namespace tilecast::runtime {

std::uint64_t WorkspaceTensors::reserve(std::size_t more) {
  return workspace_start + std::exchange(bytes, bytes + padded_part(more));
}

void WorkspaceTensors::add(Tensor& tensor, const ActivationFormat& format, std::int64_t rows,
                           std::int64_t width) {
  const auto add_slot = [&](tilecast_slot slot, const tilecast_buffer& shape) {
    set_slot(tensor, slot, shape);
    tensor.slots[slot].data =
        std::bit_cast<void*>(reserve(bytes_of(shape.dtype, tensor[slot].elements())));
  };
  tensor.recipe = info(format.recipe).recipe;
  tensor.scale_layout = static_cast<tilecast_scale_layout>(format.layout);
  add_slot(TILECAST_SLOT_DATA, {nullptr, dtype_of(format.codes), 2, {rows, width}, 0});
  if (!format.quantized()) return;
  add_slot(TILECAST_SLOT_SCALE_INV, plan_slot({tensor, "workspace"}, TILECAST_SLOT_SCALE_INV));
  if (format.calibration.slot == nullptr) return;
  set_slot(tensor,
           format.recipe == codegen::Recipe::nvfp4 ? TILECAST_SLOT_AMAX : TILECAST_SLOT_SCALE,
           get_slot(format.calibration.tensor(), TILECAST_SLOT_DATA));
}

}  // namespace tilecast::runtime
