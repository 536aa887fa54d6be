// Checks of data slots that several operations share.
#pragma once

#include "runtime/ops/call.h"
#include "runtime/tensor/config.h"

namespace tilecast::runtime {

/// The format of a data slot that must be FP32, FP16 or BF16, in a tensor with no scaling.
codegen::Format plain_format(NamedSlot data);

/// The format of a data slot that must hold quantized codes.
codegen::Format quantized_format(NamedSlot data);

bool is_plain(tilecast_dtype dtype);

/// Refuses `other` unless it has the rows and width of `model`.
void check_same_matrix(NamedSlot model, NamedSlot other);

/// Sets the fields of `spec` that depend on the size and alignment of `data`, the first data slot.
void describe_matrix(NamedSlot data, codegen::KernelSpec& spec);

/// Hands the config's no-op flag, if it has one, to the kernels, and says whether it has.
bool bind_noop(Call& call, const Config& config);

}  // namespace tilecast::runtime
