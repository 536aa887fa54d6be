// The fusions that a config names: which can go together, and the tensors that they use.
#pragma once

#include "runtime/ops/job.h"

namespace tilecast::runtime {

/// Binds `source` as the input, with all that the prologue reads, and fills in the spec's prologue.
/// The job's domain, which was the input's, becomes that of the prologue's result.
void bind_prologue_inputs(Job& job, NamedSlot source, const Config& config);

/// Then adds what the prologue writes, apart from its result.
void bind_prologue_outputs(Job& job, NamedSlot source, const Config& config);

/// The name of the first prologue option that is set, or null.
const char* first_fusion(const Config& config, bool beside_activation = false);

/// Refuses every fusion but the Hadamard transform, as not for `what`.
void check_no_prologue(const Config& config, const char* what);

/// Checks the rows of a job that has the transform, and binds its signs.
void bind_hadamard(Job& job, NamedSlot source, const Config& config);

/// A sum over all rows that a prologue can give.
struct ColumnSums {
  tilecast_tensor tensor;
  const char* name;
  bool codegen::Prologue::* flag;
  codegen::Operand partials;
};

std::array<ColumnSums, 3> column_sums(const Config& config);

}  // namespace tilecast::runtime
