// The plans that a manifest's words stand for: their steps and sizes, bound to no memory.
#pragma once

#include "codegen/skeletons/gemm/schedules.h"
#include "runtime/plan/plan.h"

namespace tilecast::runtime {

/// For any operation but a GEMM. A spec with a schedule stands for that kernel alone.
Plan preset_plan(const codegen::KernelSpec& spec, std::int64_t rows);
Plan preset_plan(const codegen::KernelSpec& gemm, const codegen::GemmProblem& problem);
/// Refuses what tilecast_moe() would.
Plan preset_plan(const codegen::LayerSpec& layer, std::int64_t tokens);

}  // namespace tilecast::runtime
