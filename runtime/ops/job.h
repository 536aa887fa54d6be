// An operation on its way to a launch.
#pragma once

#include "runtime/plan/plan.h"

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

/// Adds a kernel with the job's domain and arguments: `spec`, or else the job's own.
Step& add_step(Plan& plan, const Job& job, const codegen::KernelSpec& spec);
inline Step& add_step(Plan& plan, const Job& job) { return add_step(plan, job, job.spec); }
/// Checks the addresses of a job that is one kernel, and launches it.
void launch(const Job& job, tilecast_stream stream);

/// The domain of a call whose high-precision side is `data`, and which has `others` too. Binds
/// the dims and offsets that grouped tensors share.
Domain bind_domain(Call& call, NamedSlot data, std::span<const NamedTensor> others);
inline Domain bind_domain(Call& call, NamedSlot data, NamedTensor other) {
  return bind_domain(call, data, {&other, 1});
}

/// Refuses a matrix that is too large for a grid.
void check_size(NamedSlot data);

codegen::JobSize job_size(std::int64_t elements);

/// The largest power of two, up to 16, that divides `count`.
std::uint8_t alignment_of(std::int64_t count);

}  // namespace tilecast::runtime
