#include "tilecast/cache.h"

#include <algorithm>
#include <system_error>

#include "runtime/jit/cache_files.h"
#include "runtime/jit/disk_cache.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;

namespace {

const std::filesystem::path& required_directory() {
  if (const auto& directory = cache_directory()) return *directory;
  fail(TILECAST_ERROR_FILE, "there is no disk cache, since {}; set TILECAST_CACHE_DIR",
       no_cache_directory);
}

std::int64_t read_attribute(tilecast_cache_attribute attribute) try {
  switch (attribute) {
    case TILECAST_CACHE_KERNELS:
      return std::ranges::count(list_cache(required_directory()), false, &CacheFile::is_temporary);
    case TILECAST_CACHE_BYTES: {
      std::int64_t bytes = 0;
      for (const CacheFile& file : list_cache(required_directory())) bytes += file.bytes;
      return bytes;
    }
    case TILECAST_CACHE_LIMIT_BYTES:
      return cache_limit();
  }
  refuse("attribute is {}, which is not a tilecast_cache_attribute", static_cast<int>(attribute));
} catch (const std::system_error& error) {
  fail(TILECAST_ERROR_FILE, "cannot read {}", error.what());
}

void clear() try { clear_cache(required_directory()); } catch (const std::system_error& error) {
  fail(TILECAST_ERROR_FILE, "cannot clear {}", error.what());
}

}  // namespace

tilecast_status tilecast_cache_get_directory(const char** path) {
  return guard(__func__, [&] { required(path, "path") = required_directory().c_str(); });
}

tilecast_status tilecast_cache_get_attribute(tilecast_cache_attribute attribute, int64_t* value) {
  return guard(__func__, [&] { required(value, "value") = read_attribute(attribute); });
}

tilecast_status tilecast_cache_clear(void) { return guard(__func__, clear); }
