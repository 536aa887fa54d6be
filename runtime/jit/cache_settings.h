// What the environment says about the disk cache.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <optional>

namespace tilecast::runtime {

inline constexpr const char* no_cache_directory = "neither XDG_CACHE_HOME nor HOME is set";
inline constexpr std::int64_t no_cache_limit = std::numeric_limits<std::int64_t>::max();

const std::optional<std::filesystem::path>& cache_directory();

/// In bytes. Throws if TILECAST_CACHE_LIMIT is not a size.
std::int64_t cache_limit();

}  // namespace tilecast::runtime
