// What users are told when a kernel is in no pack, and cannot be compiled.
#pragma once

#include <span>
#include <string>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::runtime {

/// Why the loaded packs do not serve a call of `specs`. It ends with the manifest lines to add.
std::string advice_on_miss(std::span<const codegen::KernelSpec> specs);

}  // namespace tilecast::runtime
