// Whether a schedule computes what the default does.
#pragma once

#include "runtime/tuning/scratch.h"

namespace tilecast::runtime {

/// The first of `outputs` in which `found` is not as `expected`, or null.
const Output* first_difference(std::span<const Output> outputs, const HostOutputs& expected,
                               const HostOutputs& found);

}  // namespace tilecast::runtime
