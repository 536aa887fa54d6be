// What a tensor's recipe and layout ask of its inverse scales.
#pragma once

#include "runtime/ops/job.h"

namespace tilecast::runtime {

/// Sets the spec's recipe, group, scale layout and INT4's scale dtype, and refuses those that the
/// recipe cannot have. For INT4 in whole rows, the group is 0.
void describe_scaling(NamedTensor tensor, codegen::KernelSpec& spec);

/// How the tensor stores columnwise data.
codegen::Columnwise columnwise_storage(NamedTensor tensor);

struct ScalePlan {
  tilecast_dtype dtype;
  /// A grouped tensor's scales are one row.
  tile::Extents shape;
};

/// What `spec` has over `domain` in a slot of block scales or zero points.
ScalePlan plan_scales(const codegen::KernelSpec& spec, tilecast_slot slot, const Domain& domain);

/// Binds a direction's inverse scales and zero points, as the job's spec describes them, or refuses
/// them.
void bind_scales(Job& job, NamedTensor tensor, codegen::Direction direction, Access access);

/// The same, with any operand, for the scales that `spec` describes. It sees only their rows.
void bind_block_scales(Job& job, codegen::Operand operand, NamedSlot scales,
                       const codegen::KernelSpec& spec, Access access);

/// Refuses a stack of such scales that does not lie as those of all the rows of `tensor` do.
void check_scales_are_flat(NamedSlot scales, NamedTensor tensor, const codegen::KernelSpec& spec);

}  // namespace tilecast::runtime
