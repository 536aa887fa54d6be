#include "tools/cli/checkpoint/output_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <csignal>
#include <utility>

#include "tools/cli/output_file.h"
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
    if (runtime::WorkFolder::has_its_name(entry)) continue;
    fail("the output {} already holds '{}'; give a new or empty folder", path.native(),
         printable(entry.filename().native()));
  }
  return true;
}

/// Some file systems have no modes.
void narrow_folder(const fs::path& folder, const fs::path& source, mode_t kept) {
  struct stat status{};
  if (stat(folder.c_str(), &status) != 0) fail_with_errno("create", folder.native());
  const mode_t limit = CommonPermissions().add(source).for_group(status.st_gid);
  chmod(folder.c_str(), status.st_mode & (limit | kept | S_ISGID));
}

/// Its owner must be able to fill and move it.
void create_like(const fs::path& folder, const fs::path& source) {
  if (mkdir(folder.c_str(), CommonPermissions().add(source).widest() | S_IRWXU) != 0) {
    fail_with_errno("create", folder.native());
  }
  narrow_folder(folder, source, S_IRWXU);
}

void move_in(const fs::path& from, const fs::path& to) {
  if (!rename_unless_taken(from, to)) {
    fail("{} has appeared meanwhile, and is kept; give a new or empty folder", to.native());
  }
}

}  // namespace

OutputFolder::OutputFolder(const fs::path& path, fs::path source)
    : path_(without_last_slash(path)),
      source_(std::move(source)),
      existed_(check_new_or_empty(path_)),
      staging_(existed_ ? path_ : folder_of(path_)) {
  // The folder may have been made since a run that was killed.
  if (existed_) runtime::WorkFolder::remove_abandoned(path_ / "..");
  create_like(staging_.c_str(), source_);
}

OutputFolder::~OutputFolder() {
  while (!files_.empty()) files_.pop_back();
}

CommonPermissions OutputFolder::permissions_for(const std::string& name) const {
  CommonPermissions permissions;
  permissions.add(source_ / name);
  // Its own permissions stay, so they do not hide the files as those of the source may.
  if (existed_) permissions.add_enclosing(source_);
  return permissions;
}

fs::path OutputFolder::add(const std::string& name) {
  if (const fs::path inner = fs::path(name).parent_path();
      !inner.empty() && !exists(staging() / inner)) {
    create_like(files_.emplace_back(staging() / inner).c_str(), source_ / inner);
  }
  return files_.emplace_back(staging() / name).c_str();
}

void OutputFolder::add_copy(const std::string& name) {
  const InputFile source(source_ / name);
  OutputFile output(add(name), source.size(), permissions_for(name));
  output.copy(0, source, 0, source.size());
  output.commit();
}

void OutputFolder::add_blank(const std::string& name) {
  // The writer inherits this, which makes a limit on file sizes an error like any other.
  std::signal(SIGXFSZ, SIG_IGN);
  const CommonPermissions permissions = permissions_for(name);
  const Descriptor file(open(add(name).c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC,
                             permissions.widest() & DEFFILEMODE));
  struct stat status{};
  if (!file.valid() || fstat(file.get(), &status) != 0) {
    fail_with_errno("create", (path_ / name).native());
  }
  blanks_.push_back({name, status.st_mode & permissions.for_group(status.st_gid)});
  fchmod(file.get(), S_IRUSR | S_IWUSR);
}

void OutputFolder::seal(const Blank& blank) const {
  const std::string name = path_ / blank.name;
  const fs::path staged = staging() / blank.name;
  const Descriptor file(open(staged.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file.valid()) fail_with_errno("write", name);
  if (file_size(staged) == 0) fail("nothing was written to {}", name);
  fchmod(file.get(), blank.final_mode);
  if (fsync(file.get()) != 0) fail_with_errno("write", name);
}

void OutputFolder::commit() {
  for (const Blank& blank : blanks_) seal(blank);
  sync_folder(staging());
  if (existed_) {
    check_new_or_empty(path_);
  } else {
    move_in(staging_.c_str(), path_);
  }
  for (const TemporaryPath& file : files_) {
    const fs::path from = file.c_str();
    // A file in a subfolder moves with it.
    if (from.parent_path() != staging_.c_str()) continue;
    const fs::path to = path_ / from.filename();
    if (existed_) move_in(from, to);
    if (is_directory(to)) narrow_folder(to, source_ / from.filename(), 0);
  }
  if (!existed_) narrow_folder(path_, source_, 0);
  sync_folder(existed_ ? path_ : folder_of(path_));
}

}  // namespace tilecast::cli
