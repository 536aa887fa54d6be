// What users are told when a kernel is in no pack, and cannot be compiled.
#pragma once

#include <functional>
#include <span>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::runtime {

/// Runs `find`. If that needs a compiler and has none, adds to its error why the loaded packs do
/// not serve `specs`, and last the manifest lines to add.
void explain_misses(std::span<const codegen::KernelSpec> specs, const std::function<void()>& find);

}  // namespace tilecast::runtime
