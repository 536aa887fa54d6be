// Compiled kernels that outlive the process, a file for each key. The disk never fails a call:
// whatever goes wrong is a miss, or a kernel that is not stored.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>
#include <string>

#include "runtime/jit/cache_entry.h"

namespace tilecast::runtime {

std::optional<CompiledKernel> read_cached_kernel(const std::string& key);

/// Readers see the whole entry or none of it, so racing writers need no lock.
void write_cached_kernel(const std::string& key, const CompiledKernel& kernel);

inline constexpr const char* no_cache_directory = "neither XDG_CACHE_HOME nor HOME is set";
inline constexpr std::int64_t no_cache_limit = std::numeric_limits<std::int64_t>::max();

const std::optional<std::filesystem::path>& cache_directory();

/// In bytes. Throws if TILECAST_CACHE_LIMIT is not a size.
std::int64_t cache_limit();

}  // namespace tilecast::runtime
