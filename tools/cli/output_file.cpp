#include "tools/cli/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <utility>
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

bool rename_unless_taken(const fs::path& from, const fs::path& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  const int error = errno;
  if (exists(symlink_status(to))) return false;
  errno = error;
  // NFS does not have the flag.
  if (error != EINVAL || std::rename(from.c_str(), to.c_str()) != 0) {
    fail_with_errno("create", to.native());
  }
  return true;
}

OutputFile::OutputFile(const fs::path& path, uint64_t size, CommonPermissions inputs,
                       ReasonToKeep reason_to_keep)
    : name_(path), reason_to_keep_(std::move(reason_to_keep)), target_(path) {
  // This also refuses a loop of links.
  check_replaceable();
  while (is_symlink(target_)) target_ = folder_of(target_) / read_symlink(target_);
  // As in /dev/fd.
  if (exists(path) && !exists(target_)) fail("the output {} leads to a file with no name", name_);
  const fs::path folder = folder_of(target_);
  runtime::WorkFolder::remove_abandoned(folder);
  // Makes a limit on file sizes an error like any other.
  std::signal(SIGXFSZ, SIG_IGN);

  // What replaces a private file stays private too.
  const mode_t widest = (inputs.add(target_).widest() & DEFFILEMODE) | S_IWUSR;
  // A nameless file vanishes even if the process is killed, but NFS and others have none.
  file_.reset(open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, widest));
  if (!file_.valid()) {
    file_.reset(
        open(staging_.emplace(folder).c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, widest));
  }
  struct stat status{};
  if (!file_.valid() || fstat(file_.get(), &status) != 0) {
    fail_with_errno("create a file in", folder.native());
  }
  mode_ = status.st_mode & inputs.for_group(status.st_gid);
  if (size != 0 && fallocate(file_.get(), 0, 0, static_cast<off_t>(size)) != 0 &&
      errno != EOPNOTSUPP) {
    fail_with_errno("reserve " + byte_count(size) + " for", name_);
  }
}

void OutputFile::check_replaceable() const {
  struct stat status{};
  const bool exists = stat(target_.c_str(), &status) == 0;
  if (!exists && errno != ENOENT) fail_with_errno("write", name_);
  if (!target_.has_filename() || S_ISDIR(status.st_mode)) {
    fail("the output '{}' is a folder; give the name of a file", name_);
  }
  if (!exists) return;
  if (!S_ISREG(status.st_mode)) {
    fail("the output {} is a pipe or a device; give a regular file", name_);
  }
  // As mktemp leaves one.
  if (status.st_size == 0) return;
  const std::string reason = reason_to_keep_ ? reason_to_keep_(target_) : "is not empty";
  if (reason.empty()) return;
  fail("the output {} exists and {}; give another name, or remove it first", name_, reason);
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
  // Nobody else could reach it so far. Some file systems have no modes.
  fchmod(file_.get(), mode_);
  if (fsync(file_.get()) != 0) fail_with_errno("write", name_);
  const fs::path folder = folder_of(target_);
  if (!staging_) {
    // A link cannot replace a file, so a nameless one needs a temporary name too.
    const std::string self = fmt::format("/proc/self/fd/{}", file_.get());
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, staging_.emplace(folder).c_str(),
               AT_SYMLINK_FOLLOW) != 0) {
      fail_with_errno("create", name_);
    }
  }
  if (!rename_unless_taken(staging_->c_str(), target_)) {
    // The work may have taken hours, so this need not be the file that was there before.
    if (is_symlink(target_)) fail("the output {} has become a link meanwhile", name_);
    check_replaceable();
    if (std::rename(staging_->c_str(), target_.c_str()) != 0) fail_with_errno("create", name_);
  }
  staging_.reset();
  sync_folder(folder);
}

}  // namespace tilecast::cli
