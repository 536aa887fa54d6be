// What an operation's kernels vary by as its rows do.
#pragma once

#include <vector>

#include "runtime/manifest/entry.h"

namespace tilecast::runtime {

/// The unresolved specs that a call of `spec`, which is no GEMM, has for some count of `rows`.
std::vector<codegen::KernelSpec> row_forms(const codegen::KernelSpec& spec, CountRange rows,
                                           GivenFields given = {});

/// In rising order: every count of `range` up to `exact`, and from there the two ends of each of
/// many steps, which start at multiples of a power of two as a kernel's tiles do.
std::vector<std::int64_t> sampled_counts(CountRange range, std::int64_t exact);

}  // namespace tilecast::runtime
