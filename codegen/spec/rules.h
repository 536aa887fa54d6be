// Which specs describe a kernel. Both functions throw SpecError.
#pragma once

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// Checks each field by itself.
void check_ranges(const KernelSpec& spec);

/// Checks the fields of a canonical spec against each other.
void check_combination(const KernelSpec& spec);

}  // namespace tilecast::codegen
