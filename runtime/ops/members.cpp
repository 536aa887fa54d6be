// The domain of a call, and the sizes that its grouped tensors share.
#include <algorithm>

#include "runtime/ops/checks.h"
#include "runtime/ops/job.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

void check_no_dims(NamedSlot data) {
  for (const auto which :
       {TILECAST_SLOT_FIRST_DIMS, TILECAST_SLOT_LAST_DIMS, TILECAST_SLOT_OFFSETS}) {
    const NamedSlot slot = data.sibling(which);
    if (slot->present()) {
      refuse("{} is set, but {} is not grouped: set its members", slot.name(), slot.tensor_name);
    }
  }
}

bool bind_shared_slot(Call& call, codegen::Operand operand, NamedSlot slot,
                      std::span<const NamedTensor> others) {
  if (slot->present()) check_vector(slot, TILECAST_DTYPE_INT64, slot.tensor().members);
  for (const NamedTensor& tensor : others) {
    const NamedSlot other = tensor[slot.which()];
    if (!other->present()) continue;
    check_vector(other, TILECAST_DTYPE_INT64, tensor->members);
    if (!slot->present()) slot = other;
    if (slot->data != other->data) {
      refuse("{} is at {}, but must be unset or the same as {}, which is at {}", other.name(),
             other->data, slot.name(), slot->data);
    }
  }
  if (slot->present()) call.bind(operand, slot, Access::read, sizeof(std::int64_t));
  return slot->present();
}

}  // namespace

void check_size(NamedSlot data) {
  if (data->elements() > codegen::max_elements) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has {} elements, over the limit of {}", data.name(),
         data->elements(), codegen::max_elements);
  }
}

Domain bind_domain(Call& call, NamedSlot data, std::span<const NamedTensor> others) {
  check_size(data);
  Domain domain{.whole = {data->rows, data->width}, .members = data.tensor().members};
  for (const NamedTensor& other : others) {
    if (other->members != domain.members) {
      refuse("{} has {} members, but {} has {}", other.name, other->members, data.tensor_name,
             domain.members);
    }
    if (!domain.grouped()) check_no_dims(other[TILECAST_SLOT_DATA]);
    domain.promise =
        std::max({domain.promise, data.tensor().member_alignment, other->member_alignment});
  }
  if (!domain.grouped()) {
    check_no_dims(data);
    return domain;
  }
  const auto bind = [&](codegen::Operand operand, tilecast_slot which) {
    return bind_shared_slot(call, operand, data.sibling(which), others);
  };
  domain.rows_vary = bind(operands::first_dims, TILECAST_SLOT_FIRST_DIMS);
  domain.widths_vary = bind(operands::last_dims, TILECAST_SLOT_LAST_DIMS);
  domain.has_offsets = bind(operands::offsets, TILECAST_SLOT_OFFSETS);
  if (domain.rows_vary && domain.widths_vary && data->rows != 1) {
    refuse("{} has shape {}, but with both first_dims and last_dims it must be [1, all elements]",
           data.name(), data.shape_text());
  }
  if (!domain.rows_vary && !domain.widths_vary && data->rows % domain.members != 0) {
    refuse("{} has {} rows, which {} members cannot share equally: set first_dims", data.name(),
           data->rows, domain.members);
  }
  return domain;
}

}  // namespace tilecast::runtime
