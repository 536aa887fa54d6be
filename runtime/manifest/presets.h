// The plans that a manifest's words stand for: their steps and sizes, bound to no memory.
#pragma once

#include <vector>

#include "codegen/skeletons/gemm/schedules.h"
#include "runtime/manifest/entry.h"
#include "runtime/plan/plan.h"

namespace tilecast::runtime {

/// For any operation but a GEMM. A spec with a schedule stands for that kernel alone.
Plan preset_plan(const codegen::KernelSpec& spec, std::int64_t rows);
Plan preset_plan(const codegen::KernelSpec& gemm, const codegen::GemmProblem& problem);
/// Refuses what tilecast_moe() would.
Plan preset_plan(const codegen::LayerSpec& layer, std::int64_t tokens);

/// The unresolved specs that a call of `spec`, which is no GEMM, has for some count of `rows`.
std::vector<codegen::KernelSpec> row_forms(const codegen::KernelSpec& spec, CountRange rows,
                                           GivenFields given = {});

/// In rising order: every count of `range` up to `exact`, and from there the two ends of each of
/// many steps, which start at multiples of a power of two as a kernel's tiles do.
std::vector<std::int64_t> sampled_counts(CountRange range, std::int64_t exact);

}  // namespace tilecast::runtime
