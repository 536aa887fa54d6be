// Which specs describe a kernel. These functions throw SpecError.
#pragma once

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

inline void require(bool condition, const char* rule) {
  if (!condition) throw SpecError(rule);
}

/// Checks each field by itself.
void check_ranges(const KernelSpec& spec);

/// Checks the fields of a canonical spec against each other.
void check_combination(const KernelSpec& spec);

}  // namespace tilecast::codegen
