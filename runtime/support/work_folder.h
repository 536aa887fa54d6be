// Where unfinished files are kept. It is all in this header, because the command uses it too.
#pragma once

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <random>
#include <string_view>
#include <system_error>

namespace tilecast::runtime {

/// A new hidden folder that only this user can enter, and that is removed with all that it holds.
///
/// Its process holds a lock in it, which the system releases however the process ends. So a folder
/// whose lock is free has been abandoned, and the next one to be made beside it removes it.
class WorkFolder {
 public:
  /// Throws a std::system_error about `parent`.
  explicit WorkFolder(const std::filesystem::path& parent) {
    remove_abandoned(parent);
    // Until it is locked, another process may take it for abandoned.
    while (!try_create(parent)) {
    }
  }
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  ~WorkFolder() { remove_and_unlock(path_, lock_); }

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] std::filesystem::path lock_path() const { return path_ / lock_name; }

  /// Whether the last part of `path` is ".tilecast-PID-RANDOM.partial".
  static bool has_its_name(const std::filesystem::path& path) {
    const std::string whole = path.filename();
    std::string_view name = whole;
    if (!name.starts_with(name_start) || !name.ends_with(name_end)) return false;
    name.remove_suffix(name_end.size());
    const std::size_t dash = name.find_first_not_of("0123456789", name_start.size());
    return dash != name.npos && name[dash] == '-' && name.size() == dash + 9 &&
           name.find_first_not_of("0123456789abcdef", dash + 1) == name.npos;
  }

  /// Removes what this user's killed processes left in `parent`.
  static void remove_abandoned(const std::filesystem::path& parent) {
    std::error_code error;
    for (std::filesystem::directory_iterator at(parent, error), end; at != end;
         at.increment(error)) {
      struct stat status{};
      if (!has_its_name(*at) || lstat(at->path().c_str(), &status) != 0 ||
          !S_ISDIR(status.st_mode) || status.st_uid != geteuid()) {
        continue;
      }
      const int lock = open_lock(*at);
      if (lock < 0) continue;
      if (flock(lock, LOCK_EX | LOCK_NB) == 0) {
        remove_and_unlock(*at, lock);
      } else {
        close(lock);
      }
    }
  }

 private:
  static constexpr std::string_view name_start = ".tilecast-";
  static constexpr std::string_view name_end = ".partial";
  static constexpr const char* lock_name = "lock";

  /// A file that is open for writing, since NFS shares no other lock between hosts.
  static int open_lock(const std::filesystem::path& folder) {
    return open((folder / lock_name).c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC,
                S_IRUSR | S_IWUSR);
  }

  static void remove_and_unlock(const std::filesystem::path& folder, int lock) {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
    close(lock);
    // NFS keeps a name for a file that is open.
    rmdir(folder.c_str());
  }

  bool try_create(const std::filesystem::path& parent) {
    path_ = parent /
            fmt::format("{}{}-{:08x}{}", name_start, getpid(), std::random_device{}(), name_end);
    if (mkdir(path_.c_str(), S_IRWXU) != 0) {
      throw std::system_error(errno, std::generic_category(), parent);
    }
    lock_ = open_lock(path_);
    if (lock_ < 0) {
      const int error = errno;
      if (error == ENOENT) return false;
      rmdir(path_.c_str());
      throw std::system_error(error, std::generic_category(), parent);
    }
    // On a file system with no locks, nobody else gets one either.
    const bool taken = flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (!taken && access(lock_path().c_str(), F_OK) == 0) return true;
    close(lock_);
    return false;
  }

  std::filesystem::path path_;
  int lock_ = -1;
};

}  // namespace tilecast::runtime
