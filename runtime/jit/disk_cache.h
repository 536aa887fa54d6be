// Compiled kernels that outlive the process, a file for each key. The disk never fails a call:
// whatever goes wrong is a miss, or a kernel that is not stored.
#pragma once

#include <optional>
#include <string>

#include "runtime/jit/cache_entry.h"

namespace tilecast::runtime {

std::optional<CompiledKernel> read_cached_kernel(const std::string& key);

/// Readers see the whole entry or none of it, so racing writers need no lock.
void write_cached_kernel(const std::string& key, const CompiledKernel& kernel);

}  // namespace tilecast::runtime
