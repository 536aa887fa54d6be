// The cost model of products.
#pragma once

#include "codegen/skeletons/gemm/schedules.h"

namespace tilecast::codegen {

/// For a spec with a valid schedule. Only the order of the results matters.
double estimated_microseconds(const KernelSpec& spec, const GemmProblem& problem);

}  // namespace tilecast::codegen
