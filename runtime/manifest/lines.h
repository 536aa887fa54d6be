// The manifest lines that list a call for all its row counts, on any target.
#pragma once

#include <string>
#include <vector>

#include "runtime/plan/plan.h"

namespace tilecast::runtime {

/// Each is whole by itself, and lacks its end. A program's has the program's text after it.
using ManifestLines = std::vector<std::string>;

std::string step_line(const Step& step, const Plan& plan);
/// Empty unless one `moe` line gives all the plan's kernels.
std::string layer_line(const Plan& plan);
/// The line of just this kernel, if it has a schedule.
std::string kernel_line(const codegen::KernelSpec& spec);

}  // namespace tilecast::runtime
