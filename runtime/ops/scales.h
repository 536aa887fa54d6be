// What a tensor's recipe and layout ask of its scale slots.
#pragma once

#include "runtime/ops/call.h"

namespace tilecast::runtime {

/// Sets the fields of `spec` that say how `tensor` is scaled.
void describe_scaling(const Tensor& tensor, codegen::KernelSpec& spec);

struct SlotPlan {
  tilecast_dtype dtype = TILECAST_DTYPE_FP32;
  std::int64_t rows = 1;
  std::int64_t width = 1;
};

/// The inverse scales of a `rows` x `width` matrix.
SlotPlan plan_scales(const Tensor& tensor, std::int64_t rows, std::int64_t width);

/// Refuses inverse scales that do not fit a `rows` x `width` matrix. Returns their pitch in bytes.
std::int64_t check_scales(NamedSlot scales, std::int64_t rows, std::int64_t width);

/// Refuses a slot that is not one FP32.
void check_cell(NamedSlot slot);

/// Whether an optional slot of one FP32 is in use; refuses one that is set wrongly.
bool has_cell(NamedSlot slot);

}  // namespace tilecast::runtime
