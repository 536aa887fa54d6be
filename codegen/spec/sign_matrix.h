// A spec's flag for a Hadamard transform whose signs are read from its matrix on the device.
#pragma once

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

constexpr bool has_sign_matrix(const KernelSpec& spec) { return spec.unused[0] != 0; }
constexpr void set_sign_matrix(KernelSpec& spec, bool value) { spec.unused[0] = value ? 1 : 0; }

}  // namespace tilecast::codegen
