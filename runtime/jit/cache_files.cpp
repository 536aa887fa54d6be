#include "runtime/jit/cache_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <system_error>

#include "codegen/spec/rounding.h"
#include "runtime/support/files.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t hash_digits = 32;
constexpr std::string_view entry_suffix = ".kernel";
constexpr std::string_view temporary_suffix = ".kernel.tmp-";
constexpr std::string_view random_part = "XXXXXX";

/// Disks give out room in such pages.
constexpr std::int64_t page_bytes = 4096;

std::int64_t pages_of(std::int64_t bytes) { return codegen::ceil_div(bytes, page_bytes); }

bool is_own_file(const struct stat& status) {
  return S_ISREG(status.st_mode) && status.st_uid == geteuid();
}

std::optional<CacheFile> recognize(const fs::path& path) {
  const std::string name = path.filename();
  if (name.find_first_not_of("0123456789abcdef") != hash_digits) return std::nullopt;
  const std::string_view suffix = std::string_view(name).substr(hash_digits);
  const bool is_temporary = suffix.starts_with(temporary_suffix) &&
                            suffix.size() == temporary_suffix.size() + random_part.size();
  if (!is_temporary && suffix != entry_suffix) return std::nullopt;
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0 || !is_own_file(status)) return std::nullopt;
  return CacheFile{path, status.st_size, status.st_mtime, is_temporary};
}

bool is_being_written(const CacheFile& file) {
  return file.is_temporary && std::time(nullptr) - file.last_used < cache_grace_seconds;
}

/// Another process may have been first.
bool remove_file(const fs::path& path) {
  return unlink(path.c_str()) == 0 || errno == ENOENT || errno == ESTALE;
}

/// A file with a byte for each page that the cache takes, so that a write need not list the
/// directory. Processes append to it with no lock. Each sweep corrects it, and empty means unknown.
class Tally {
 public:
  static fs::path path_in(const fs::path& directory) {
    return directory / fmt::format(".tilecast-tally-{}", geteuid());
  }

  explicit Tally(const fs::path& directory)
      : file_(path_in(directory), O_WRONLY | O_APPEND | O_CREAT | O_NOFOLLOW | O_NONBLOCK) {
    if (!is_own_file(file_.status())) {
      throw std::system_error(EPERM, std::generic_category(), path_in(directory));
    }
  }

  [[nodiscard]] std::int64_t pages() const { return static_cast<std::int64_t>(file_.size()); }
  void add(std::int64_t pages) const { file_.write(std::string(pages, '\0')); }
  void set(std::int64_t pages) const {
    if (ftruncate(file_.descriptor(), pages) != 0) throw_errno("the cache's tally");
  }

 private:
  File file_;
};

/// Gives the pages that are left.
std::int64_t sweep(const fs::path& directory, std::int64_t limit_pages) {
  std::vector<CacheFile> files = list_cache(directory);
  const std::size_t found = files.size();
  std::erase_if(files, [](const CacheFile& file) {
    return file.is_temporary && !is_being_written(file) && remove_file(file.path);
  });
  std::size_t removed = found - files.size();
  std::int64_t pages = 0;
  for (const CacheFile& file : files) pages += pages_of(file.bytes);
  if (pages > limit_pages) {
    // With a fifth free, sweeps cost each write about five files, however large the cache is.
    const std::int64_t goal = limit_pages - limit_pages / 5;
    std::ranges::stable_sort(files, {}, &CacheFile::last_used);
    for (const CacheFile& file : files) {
      if (pages <= goal) break;
      if (file.is_temporary || !remove_file(file.path)) continue;
      pages -= pages_of(file.bytes);
      ++removed;
    }
  }
  if (found > 1) log(LogLevel::info, "swept the cache: removed {} of {} files", removed, found);
  return pages;
}

}  // namespace

std::string entry_name(const std::string& key) { return hash_text(key).append(entry_suffix); }

std::string temporary_pattern(const fs::path& entry) {
  return fs::path(entry).replace_extension(temporary_suffix).string().append(random_part);
}

std::vector<CacheFile> list_cache(const fs::path& directory) {
  std::vector<CacheFile> files;
  std::error_code error;
  for (fs::directory_iterator at(directory, error), end; at != end; at.increment(error)) {
    if (auto file = recognize(at->path())) files.push_back(std::move(*file));
  }
  if (error && error != std::errc::no_such_file_or_directory) {
    throw std::system_error(error, directory);
  }
  return files;
}

void keep_within_limit(const fs::path& directory, std::int64_t bytes, std::int64_t limit) {
  const std::int64_t limit_pages = limit / page_bytes;
  try {
    const Tally tally(directory);
    if (tally.pages() > 0) tally.add(pages_of(bytes));
    const std::int64_t before = tally.pages();
    if (before > 0 && before <= limit_pages) return;
    const std::int64_t left = sweep(directory, limit_pages);
    const std::int64_t added_meanwhile = std::max<std::int64_t>(tally.pages() - before, 0);
    tally.set(left + added_meanwhile);
  } catch (const std::system_error& error) {
    log(LogLevel::info, "counting the cache afresh: {}", error.what());
    sweep(directory, limit_pages);
  }
}

void clear_cache(const fs::path& directory) {
  std::optional<std::system_error> failure;
  for (const CacheFile& file : list_cache(directory)) {
    if (!is_being_written(file) && !remove_file(file.path)) {
      failure.emplace(errno, std::generic_category(), file.path);
    }
  }
  remove_file(Tally::path_in(directory));
  if (failure) throw std::system_error(*failure);
}

}  // namespace tilecast::runtime
