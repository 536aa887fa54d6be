#include "tools/cli/checkpoint/output_folder.h"

#include <sys/stat.h>

#include <cstdio>

#include "tools/cli/checkpoint/files.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

namespace fs = std::filesystem;

fs::path without_last_slash(const fs::path& path) {
  if (path.empty()) fail("the output has no name; give a new or empty folder");
  return path.has_filename() ? path : path.parent_path();
}

bool check_new_or_empty(const fs::path& path) {
  if (!exists(symlink_status(path))) return false;
  if (!is_directory(path)) {
    fail("the output {} exists and is not a folder; give a new or empty folder", path.native());
  }
  for (const fs::path& entry : fs::directory_iterator(path)) {
    if (is_partial_name(entry)) continue;
    fail("the output {} already holds '{}'; give a new or empty folder", path.native(),
         printable(entry.filename().native()));
  }
  return true;
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& path, uint64_t bytes)
    : path_(without_last_slash(path)),
      existed_(check_new_or_empty(path_)),
      staging_(partial_name(existed_ ? path_ : folder_of(path_))) {
  if (mkdir(staging_.c_str(), 0777) != 0) {
    fail_with_errno("create a folder in", folder_of(staging_.c_str()).native());
  }
  // Some network file systems report no size at all.
  if (const fs::space_info disk = fs::space(staging_.c_str());
      disk.capacity != 0 && disk.available < bytes) {
    fail("{} needs {}, but its disk has {} free", path_.native(), byte_count(bytes),
         byte_count(disk.available));
  }
}

OutputFolder::~OutputFolder() {
  while (!files_.empty()) files_.pop_back();
}

fs::path OutputFolder::add(const std::string& name) {
  const fs::path staging = staging_.c_str();
  const fs::path path = staging / name;
  if (fs::create_directory(path.parent_path())) files_.emplace_back(path.parent_path());
  return files_.emplace_back(path).c_str();
}

void OutputFolder::commit() {
  if (!existed_) {
    // Fails if anything but an empty folder has taken the name meanwhile.
    if (std::rename(staging_.c_str(), path_.c_str()) != 0)
      fail_with_errno("create", path_.native());
    sync_folder(folder_of(path_));
    return;
  }
  check_new_or_empty(path_);
  for (const TemporaryPath& file : files_) {
    const fs::path from = file.c_str();
    // A file in a subfolder has moved with it.
    if (from.parent_path() == staging_.c_str()) fs::rename(from, path_ / from.filename());
  }
  sync_folder(path_);
}

}  // namespace tilecast::cli
