#include "tools/cli/checkpoint/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <vector>

#include "tools/cli/terminal.h"

namespace tilecast::cli {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

void sync_folder(const fs::path& folder) {
  const Descriptor opened(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (opened.valid()) fsync(opened.get());
}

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

OutputFile::OutputFile(const fs::path& path, uint64_t size)
    : name_(path), folder_(folder_of(path)), temporary_(partial_name(folder_)) {
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) fail_with_errno("write", name_);
  if (!path.has_filename() || S_ISDIR(status.st_mode)) {
    fail("the output '{}' is a folder; give the name of a file", name_);
  }
  if (exists && !S_ISREG(status.st_mode)) {
    fail("the output {} is a pipe or a device; give a regular file", name_);
  }
  // Makes a limit on file sizes an error like any other.
  std::signal(SIGXFSZ, SIG_IGN);

  // A nameless file vanishes even if the process is killed, but NFS and others have none.
  file_.reset(open(folder_.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666));
  if (!file_.valid()) {
    nameless_ = false;
    file_.reset(open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666));
  }
  if (!file_.valid()) fail_with_errno("create a file in", folder_.native());
  // What replaces a private file stays private. Some file systems have no modes.
  if (exists) fchmod(file_.get(), status.st_mode & 0777);
  if (size != 0 && fallocate(file_.get(), 0, 0, static_cast<off_t>(size)) != 0 &&
      errno != EOPNOTSUPP) {
    fail_with_errno("reserve " + byte_count(size) + " for", name_);
  }
}

void OutputFile::write(uint64_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file_.get(), bytes.data(), bytes.size(), offset);
    if (count < 0) fail_with_errno("write", name_);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void OutputFile::copy(uint64_t offset, const InputFile& source, uint64_t source_offset,
                      uint64_t bytes) {
  constexpr uint64_t chunk_bytes = uint64_t{1} << 24;
  std::vector<std::byte> chunk;
  for (uint64_t done = 0; done < bytes; done += chunk.size()) {
    chunk.resize(std::min(chunk_bytes, bytes - done));
    source.read(source_offset + done, chunk);
    write(offset + done, chunk);
  }
}

void OutputFile::commit() {
  if (fsync(file_.get()) != 0) fail_with_errno("write", name_);
  // A link cannot replace a file, so the temporary name is needed even for a nameless one.
  const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
  if (nameless_ &&
      linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) {
    fail_with_errno("create", name_);
  }
  if (std::rename(temporary_.c_str(), name_.c_str()) != 0) fail_with_errno("create", name_);
  sync_folder(folder_);
}

}  // namespace tilecast::cli
