// The files of the disk cache, and their removal. Its directory may also hold anything else, so
// only regular files of this user's that have our names are ever counted or removed.
//
// Files are only unlinked, which leaves one that a reader has open intact.
#pragma once

#include <cstdint>
#include <ctime>
#include <filesystem>
#include <string>
#include <vector>

namespace tilecast::runtime {

/// A time of last use may be this far behind. A temporary file of this age has lost its writer.
inline constexpr std::time_t cache_grace_seconds = 3600;

std::string entry_name(const std::string& key);

/// The pattern, for mkostemp(), of the file in which `entry` is written.
std::string temporary_pattern(const std::filesystem::path& entry);

struct CacheFile {
  std::filesystem::path path;
  std::int64_t bytes;
  std::time_t last_used;
  bool is_temporary;
};

/// Empty if there is no such directory. This and the rest throw std::system_error.
std::vector<CacheFile> list_cache(const std::filesystem::path& directory);

/// Counts a new entry of `bytes`. If that passes `limit`, removes those used longest ago.
void keep_within_limit(const std::filesystem::path& directory, std::int64_t bytes,
                       std::int64_t limit);

/// Removes all that it can before it reports a failure.
void clear_cache(const std::filesystem::path& directory);

}  // namespace tilecast::runtime
