#include "runtime/jit/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "runtime/jit/cache_files.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

namespace fs = std::filesystem;

/// A thousand times a large kernel.
constexpr off_t max_entry_bytes = off_t{64} << 20;

void create_private_directories(const fs::path& path) {
  fs::path prefix;
  for (const fs::path& part : path) {
    prefix /= part;
    if (fs::is_directory(prefix)) continue;
    if (mkdir(prefix.c_str(), S_IRWXU) != 0 && errno != EEXIST) throw_errno(prefix);
  }
}

/// An entry is code that we run, so it must be one that only this user can have written.
const char* reason_to_distrust(const struct stat& status) {
  if (!S_ISREG(status.st_mode)) return "it is not a file";
  if (status.st_uid != geteuid()) return "another user owns it";
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return "other users can write it";
  return status.st_size > max_entry_bytes ? "it is too large" : nullptr;
}

/// Leaves nothing if the process is killed. But it cannot replace a file, and NFS does not have it.
bool publish_from_nameless(const fs::path& path, std::string_view bytes) {
  const int descriptor =
      open(path.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (descriptor < 0) return false;
  const File file(descriptor, path.parent_path());
  file.write(bytes);
  const std::string self = fmt::format("/proc/self/fd/{}", descriptor);
  return linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

// No fsync: the checksum catches an entry that a crash leaves incomplete.
void publish(const fs::path& path, std::string_view bytes) {
  create_private_directories(path.parent_path());
  if (publish_from_nameless(path, bytes)) return;
  std::string temporary = temporary_pattern(path);
  const File file(mkostemp(temporary.data(), O_CLOEXEC), path.parent_path());
  try {
    file.write(bytes);
    fs::rename(temporary, path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

/// Eviction goes by this time. Setting it at every hit would make many ranks write to one disk.
void mark_used(const File& file, const struct stat& status) {
  if (std::time(nullptr) - status.st_mtime >= cache_grace_seconds) {
    futimens(file.descriptor(), nullptr);
  }
}

/// A mistyped limit must not empty a cache that was meant to be larger than the default.
std::int64_t usable_limit() try { return cache_limit(); } catch (const Error& error) {
  log(LogLevel::warn, "{}; the cache has no limit meanwhile", error.what());
  return no_cache_limit;
}

void store(const fs::path& directory, const std::string& key, std::string_view entry) {
  static const std::int64_t limit = usable_limit();
  const std::int64_t bytes = std::ssize(entry);
  if (bytes > limit) {
    log(LogLevel::info, "not saving a kernel of {} bytes: the cache's limit is {}", bytes, limit);
    return;
  }
  publish(directory / entry_name(key), entry);
  keep_within_limit(directory, bytes, limit);
}

void warn_once(std::string_view cause) {
  static std::atomic_flag warned;
  if (warned.test_and_set()) return;
  log(LogLevel::warn,
      "cannot save kernels ({}), so the next process will compile them again; set "
      "TILECAST_CACHE_DIR to a directory that can be written",
      cause);
}

}  // namespace

std::optional<CompiledKernel> read_cached_kernel(const std::string& key) try {
  const std::optional<fs::path>& root = cache_directory();
  if (!root) return std::nullopt;
  const fs::path path = *root / entry_name(key);
  // Without O_NONBLOCK a named pipe in the entry's place would hang us.
  const File file(path, O_RDONLY | O_NONBLOCK);
  const struct stat status = file.status();
  const char* problem = reason_to_distrust(status);
  if (problem == nullptr) {
    if (auto kernel = decode_entry(key, file.read())) {
      mark_used(file, status);
      return kernel;
    }
    problem = "it is damaged";
  }
  log(LogLevel::info, "ignoring {}: {}", path.string(), problem);
  return std::nullopt;
} catch (const std::system_error&) {
  return std::nullopt;
}

void write_cached_kernel(const std::string& key, const CompiledKernel& kernel) try {
  if (const std::optional<fs::path>& root = cache_directory()) {
    store(*root, key, encode_entry(key, kernel));
  } else {
    warn_once(no_cache_directory);
  }
} catch (const std::system_error& error) {
  warn_once(error.what());
}

}  // namespace tilecast::runtime
