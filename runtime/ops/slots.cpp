// Operations on one tensor's slots that need no kernel.
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/operations.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

std::int64_t cells_of(NamedTensor tensor) { return std::max<std::int64_t>(tensor->members, 1); }

Domain planned_domain(NamedTensor tensor) {
  Domain domain{.whole = logical_matrix(tensor), .members = tensor->members};
  check_size(leading_data(tensor));
  if (!domain.grouped()) return domain;
  domain.widths_vary = tensor[TILECAST_SLOT_LAST_DIMS]->present();
  // The other tensor of a call may bring first_dims, and this bound covers equal members too.
  domain.rows_vary = tensor[TILECAST_SLOT_FIRST_DIMS]->present() || !domain.widths_vary;
  domain.promise = tensor->member_alignment;
  return domain;
}

/// Whether a GEMM could take the scales of all rows for those of experts that are each padded.
bool needs_stack_axis(NamedTensor tensor, const codegen::KernelSpec& spec) {
  const Shape& shape = tensor[TILECAST_SLOT_DATA]->shape;
  return codegen::has_byte_scales(spec.recipe) && shape.size() == 3 && shape[1] % 16 == 0 &&
         stack_looks_flat(shape[0], shape[1],
                          scale_view(spec, codegen::Direction::rowwise).pad.rows);
}

}  // namespace

void zero(NamedTensor tensor, tilecast_stream stream) {
  const NamedSlot data = tensor[TILECAST_SLOT_DATA];
  const NamedSlot amax = tensor[TILECAST_SLOT_AMAX];
  const bool has_data = data->elements() != 0;
  const bool has_amax = amax->present();
  if (has_amax) check_vector(amax, TILECAST_DTYPE_FP32, cells_of(tensor));
  if (!has_data && !has_amax) return;
  const bool dense = data->row_stride() == data->width;
  if (has_data && !dense && dtype_bits(data->dtype) < 8 &&
      (data->width % 2 != 0 || data->row_stride() % 2 != 0)) {
    refuse("{} has gaps between its rows, so its width and row stride must be even", data.name());
  }

  Call call;
  if (has_data) call.bind(operands::output, data, Access::write);
  if (has_amax) call.bind(operands::amax, amax, Access::write);
  Plan plan;
  if (has_data) {
    const std::int64_t bytes = bytes_of(data->dtype, dense ? data->elements() : data->width);
    plan.add_fill(call.place(operands::output), dense ? 1 : data->rows, bytes, call);
  }
  if (has_amax) {
    plan.add_fill(call.place(operands::amax), 1, bytes_of(amax->dtype, amax->elements()), call);
  }
  run(plan, call.device(stream), stream);
}

tilecast_buffer plan_slot(NamedTensor tensor, tilecast_slot slot) {
  tilecast_buffer needed{nullptr, TILECAST_DTYPE_FP32, 1, {cells_of(tensor)}, 0};
  if (slot == TILECAST_SLOT_SCALE || slot == TILECAST_SLOT_AMAX ||
      slot == TILECAST_SLOT_COLUMNWISE_AMAX) {
    return needed;
  }
  if (slot != TILECAST_SLOT_SCALE_INV && slot != TILECAST_SLOT_COLUMNWISE_SCALE_INV &&
      slot != TILECAST_SLOT_ZERO_POINT) {
    refuse("slot is {}, but must be a scale or amax slot, or the zero points'",
           static_cast<int>(slot));
  }
  if (slot == (tensor->recipe == TILECAST_RECIPE_INT4 ? TILECAST_SLOT_COLUMNWISE_SCALE_INV
                                                      : TILECAST_SLOT_ZERO_POINT)) {
    refuse("{} has the {} recipe, which has no {}", tensor.name, recipe_name(tensor->recipe),
           slot_name(slot));
  }
  if (tensor->recipe == TILECAST_RECIPE_PER_TENSOR) return needed;
  codegen::KernelSpec spec;
  describe_scaling(tensor, spec);
  spec.columnwise = columnwise_storage(tensor);
  const Domain domain = planned_domain(tensor);
  const auto [dtype, shape] = plan_scales(spec, slot, domain);
  if (domain.grouped()) return {nullptr, dtype, 1, {shape.columns}, 0};
  if (slot == TILECAST_SLOT_SCALE_INV && needs_stack_axis(tensor, spec)) {
    return {nullptr, dtype, 3, {1, shape.rows, shape.columns}, 0};
  }
  return {nullptr, dtype, 2, {shape.rows, shape.columns}, 0};
}

}  // namespace tilecast::runtime
