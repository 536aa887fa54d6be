#include "runtime/jit/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "runtime/support/environment.h"
#include "runtime/support/files.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

namespace fs = std::filesystem;

/// A thousand times a large kernel.
constexpr off_t max_entry_bytes = off_t{64} << 20;

std::optional<fs::path> choose_directory() {
  if (const auto chosen = environment_path("TILECAST_CACHE_DIR")) return fs::absolute(*chosen);
  // The XDG specification says to ignore a relative path.
  const auto xdg = environment_path("XDG_CACHE_HOME");
  if (xdg && xdg->is_absolute()) return *xdg / "tilecast";
  if (const auto home = environment_path("HOME")) return fs::absolute(*home / ".cache/tilecast");
  return std::nullopt;
}

const std::optional<fs::path>& directory() {
  static const auto* const path = new std::optional(choose_directory());
  return *path;
}

std::string file_name(const std::string& key) { return hash_text(key) + ".kernel"; }

void create_private_directories(const fs::path& path) {
  fs::path prefix;
  for (const fs::path& part : path) {
    prefix /= part;
    if (fs::is_directory(prefix)) continue;
    if (mkdir(prefix.c_str(), S_IRWXU) != 0 && errno != EEXIST) throw_errno(prefix);
  }
}

/// An entry is code that we run, so it must be one that only this user can have written.
const char* reason_to_distrust(const File& file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0 || !S_ISREG(status.st_mode)) return "it is not a file";
  if (status.st_uid != geteuid()) return "another user owns it";
  if ((status.st_mode & (S_IWGRP | S_IWOTH)) != 0) return "other users can write it";
  return status.st_size > max_entry_bytes ? "it is too large" : nullptr;
}

void publish(const fs::path& path, std::string_view bytes) {
  create_private_directories(path.parent_path());
  std::string temporary = path.string() + ".XXXXXX";
  const File file(mkostemp(temporary.data(), O_CLOEXEC), path.parent_path());
  try {
    // No fsync: the checksum catches an entry that a crash leaves incomplete.
    file.write(bytes);
    fs::rename(temporary, path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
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
  const std::optional<fs::path>& root = directory();
  if (!root) return std::nullopt;
  const fs::path path = *root / file_name(key);
  // Without O_NONBLOCK a named pipe in the entry's place would hang us.
  const File file(path, O_RDONLY | O_NONBLOCK);
  const char* problem = reason_to_distrust(file);
  if (problem == nullptr) {
    if (auto kernel = decode_entry(key, file.read())) return kernel;
    problem = "it is damaged";
  }
  log(LogLevel::info, "ignoring {}: {}", path.string(), problem);
  return std::nullopt;
} catch (const std::system_error&) {
  return std::nullopt;
}

void write_cached_kernel(const std::string& key, const CompiledKernel& kernel) try {
  if (const std::optional<fs::path>& root = directory()) {
    publish(*root / file_name(key), encode_entry(key, kernel));
  } else {
    warn_once("neither XDG_CACHE_HOME nor HOME is set");
  }
} catch (const std::system_error& error) {
  warn_once(error.what());
}

}  // namespace tilecast::runtime
