#include "runtime/manifest/record_file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>

#include "runtime/manifest/entry.h"
#include "runtime/manifest/manifest.h"
#include "runtime/support/files.h"

namespace tilecast::runtime {
namespace {

using namespace std::chrono_literals;

/// Gives up on a holder that is stopped, and on a file system with no locks. One write still lands
/// whole on a local disk, and a line that comes twice does no harm.
class PatientLock {
 public:
  explicit PatientLock(const File& file) : descriptor_(file.descriptor()) {
    static constinit std::atomic<bool> waited_in_vain = false;
    const auto deadline = std::chrono::steady_clock::now() + (waited_in_vain ? 100ms : 5s);
    while (!(held_ = flock(descriptor_, LOCK_EX | LOCK_NB) == 0) && errno == EWOULDBLOCK &&
           std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(2ms);
    }
    waited_in_vain = !held_;
  }
  PatientLock(const PatientLock&) = delete;
  PatientLock& operator=(const PatientLock&) = delete;
  /// Closing the file would not release it in a child that was forked meanwhile.
  ~PatientLock() { flock(descriptor_, LOCK_UN); }

  [[nodiscard]] bool held() const { return held_; }

 private:
  int descriptor_;
  bool held_ = false;
};

bool has_line(const std::string& text, const std::string& line) {
  return text.starts_with(line + '\n') || text.find('\n' + line + '\n') != std::string::npos;
}

}  // namespace

void append_new_lines(const std::filesystem::path& path, std::span<const std::string> lines,
                      bool check) {
  const File file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, DEFFILEMODE),
                  path.string());
  const PatientLock lock(file);
  std::string text = file.read(max_manifest_bytes + 1);
  if (check) check_manifest(text, path.string());
  const std::size_t old_size = text.size();
  if (text.empty()) text = fmt::format("{} {}", manifest_heading, manifest_version);
  if (!text.ends_with('\n')) text += '\n';
  for (const std::string& line : lines) {
    if (!has_line(text, line)) text += line + '\n';
  }
  if (text.size() > max_manifest_bytes) {
    refuse("{} would be over the limit of {} bytes", path.string(), max_manifest_bytes);
  }
  try {
    file.write(std::string_view(text).substr(old_size));
  } catch (const std::system_error&) {
    // Half a line could list another kernel.
    std::error_code ignored;
    if (lock.held()) std::filesystem::resize_file(path, old_size, ignored);
    throw;
  }
}

}  // namespace tilecast::runtime
