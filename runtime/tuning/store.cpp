#include "runtime/tuning/store.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "runtime/support/environment.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"
#include "runtime/support/log.h"
#include "runtime/support/work_folder.h"

namespace tilecast::runtime {
namespace {

namespace fs = std::filesystem;

/// Stands for no file at all.
constexpr std::string_view null_device = "/dev/null";

template <class Work>
auto on_file(const char* action, const fs::path& path, Work work) {
  std::string reason;
  try {
    return work();
  } catch (const std::system_error& error) {
    reason = error.code().message();
  } catch (const Error& error) {
    reason = error.what();
  }
  fail(TILECAST_ERROR_FILE, "cannot {} the tuning file {}: {}", action, path.string(), reason);
}

struct stat status_of(const File& file) {
  const struct stat status = file.status();
  if (!S_ISREG(status.st_mode)) fail(TILECAST_ERROR_FILE, "it is not a regular file");
  return status;
}

/// Reads one byte too many of a file that is too large, so that the parser refuses it.
std::string contents(const File& file) {
  status_of(file);
  return file.read(max_tuning_bytes + 1);
}

std::string contents(const fs::path& path, Missing missing) {
  // A home that cannot be searched, as under another user's ID, holds no file either.
  const bool absent = missing == Missing::is_empty && access(path.c_str(), F_OK) != 0;
  if (absent || path == null_device) return "";
  // Without O_NONBLOCK a named pipe would hang us.
  return contents(File(path, O_RDONLY | O_NONBLOCK));
}

/// Writes a new file that is open to those whom `old` is open to, and to no others.
void write_like(const struct stat& old, const fs::path& path, std::string_view text) {
  const File file(path, O_WRONLY | O_CREAT | O_EXCL);
  file.write(text);
  mode_t mode = old.st_mode & ACCESSPERMS;
  // Our own group gets what others had.
  if (fchown(file.descriptor(), -1, old.st_gid) != 0) mode &= ~S_IRWXG | (mode & S_IRWXO) << 3;
  if (fchmod(file.descriptor(), mode) != 0 || fsync(file.descriptor()) != 0) throw_errno(path);
}

/// False if another writer replaced the file meanwhile.
bool try_merge(const fs::path& path, std::string_view text) {
  const File file(open(path.c_str(), O_RDWR | O_CREAT | O_NONBLOCK | O_CLOEXEC, DEFFILEMODE), path);
  const struct stat opened = status_of(file);
  const auto is_current = [&] {
    struct stat named{};
    return stat(path.c_str(), &named) == 0 && named.st_ino == opened.st_ino;
  };
  const FileLock lock(file);
  if (!is_current()) return false;
  if (!lock.held()) log(LogLevel::info, "writing {} without its lock", path.string());
  const std::string merged = merge_tuning(contents(file), text);
  const fs::path target = fs::canonical(path);
  const WorkFolder work(target.parent_path());
  write_like(opened, work.path() / "tuning", merged);
  // A writer that does not hold the lock, such as an editor, may have been quicker.
  if (!is_current()) return false;
  fs::rename(work.path() / "tuning", target);
  return true;
}

}  // namespace

const std::optional<fs::path>& default_tuning_file() {
  static const auto* const path = new std::optional(
      user_path("TILECAST_TUNING_FILE", "XDG_DATA_HOME", ".local/share", "tilecast/tuning.txt"));
  return *path;
}

std::vector<Choice> read_choices(const fs::path& path, Missing missing) {
  ParsedTuning parsed =
      on_file("read", path, [&] { return parse_tuning(contents(path, missing)); });
  if (!parsed.ignored.empty()) {
    log(LogLevel::warn, "ignoring {} of the lines in {}, the first being {}", parsed.ignored.size(),
        path.string(), parsed.ignored.front());
  }
  return std::move(parsed.choices);
}

std::string read_tuning_for_target(const fs::path& path, codegen::Target target) {
  return on_file("read", path,
                 [&] { return tuning_for_target(contents(path, Missing::is_empty), target); });
}

void save_tuning(const fs::path& path, std::string_view text) {
  if (path == null_device) return;
  on_file("write", path, [&] {
    fs::create_directories(fs::absolute(path).parent_path());
    while (!try_merge(path, text)) {
    }
  });
}

}  // namespace tilecast::runtime
