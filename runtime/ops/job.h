// An operation on its way to a launch.
#pragma once

#include "runtime/ops/domain.h"
#include "runtime/tensor/config.h"

namespace tilecast::runtime {

struct Job {
  codegen::KernelSpec spec;
  Domain domain;
  Call call;

  [[nodiscard]] bool empty() const { return domain.elements() == 0; }

  /// Sets the fields of the spec that follow from the domain.
  void describe_domain();

  // These refuse a slot that has not the shape `needed` of a matrix made from `model`, bind it, and
  // lower the spec's alignment to suit it.
  void bind_matrix(codegen::Operand operand, NamedSlot slot, Access access, NamedSlot model,
                   tile::Extents needed);
  void bind_transposed(codegen::Operand operand, NamedSlot slot, Access access, NamedSlot model,
                       tile::Extents needed);
  /// Whichever of the two the spec names, in the shape of the domain.
  void bind_columnwise(NamedSlot slot, Access access, NamedSlot model);

  /// Binds a slot of one FP32 for each member.
  void bind_cells(codegen::Operand operand, NamedSlot slot, Access access);

  /// Binds the config's no-op flag, if it has one.
  void bind_noop(const Config& config);
};

codegen::JobSize job_size(std::int64_t elements);

/// The largest power of two, up to 16, that divides `count`.
std::uint8_t alignment_of(std::int64_t count);

}  // namespace tilecast::runtime
