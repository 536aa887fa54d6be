#include "runtime/manifest/record_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <system_error>

#include "runtime/manifest/entry.h"
#include "runtime/manifest/manifest.h"
#include "runtime/support/file_lock.h"

namespace tilecast::runtime {
namespace {

bool has_line(const std::string& text, const std::string& line) {
  for (std::size_t at = 0; (at = text.find(line + '\n', at)) != std::string::npos; ++at) {
    // With a program's text after it, it is another line.
    if ((at == 0 || text[at - 1] == '\n') && text[at + line.size() + 1] != '|') return true;
  }
  return false;
}

}  // namespace

void append_new_lines(const std::filesystem::path& path, std::span<const std::string> lines,
                      bool check) {
  const File file(open(path.c_str(), O_RDWR | O_APPEND | O_CREAT | O_CLOEXEC, DEFFILEMODE),
                  path.string());
  // Without the lock one write still lands whole on a local disk, and a line that comes twice does
  // no harm. So a holder that is stopped delays only the first of many calls.
  static constinit std::atomic<bool> waited_in_vain = false;
  const FileLock lock(file,
                      waited_in_vain ? std::chrono::milliseconds(100) : FileLock::usual_patience);
  waited_in_vain = !lock.held();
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
