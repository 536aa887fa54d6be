#include "tools/cli/checkpoint/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "tools/cli/terminal.h"

namespace tilecast::cli {

namespace fs = std::filesystem;

// O_NONBLOCK keeps a pipe with no writer from blocking before it can be refused.
InputFile::InputFile(const fs::path& path)
    : name_(path), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  struct stat status{};
  if (!file_.valid() || fstat(file_.get(), &status) != 0) fail_with_errno("read", name_);
  if (S_ISDIR(status.st_mode)) fail("{} is a folder, not a file", name_);
  if (!S_ISREG(status.st_mode)) fail("{} is a pipe or a device; give a regular file", name_);
  size_ = status.st_size;
}

void InputFile::read(uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pread(file_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0) fail_with_errno("read", name_);
    if (count == 0) fail("{} was truncated while it was being read", name_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

std::string InputFile::read_text(uint64_t offset, uint64_t bytes) const {
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

}  // namespace tilecast::cli
