#include "tools/cli/permissions.h"

#include <sys/xattr.h>

namespace tilecast::cli {

CommonPermissions& CommonPermissions::add(const std::filesystem::path& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) == 0 && (S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))) {
    add_mode(path, status.st_mode, status.st_gid);
  }
  return *this;
}

CommonPermissions& CommonPermissions::add_enclosing(const std::filesystem::path& folder) {
  struct stat status{};
  if (stat(folder.c_str(), &status) == 0) {
    // Each bit of execution becomes all three of its class.
    add_mode(folder, S_IRWXU | (status.st_mode & (S_IXGRP | S_IXOTH)) * 7, status.st_gid);
  }
  return *this;
}

void CommonPermissions::add_mode(const std::filesystem::path& path, mode_t mode, gid_t group) {
  mode_ &= mode;
  // Under another group, anyone may change places between the group and the others.
  const mode_t everyone = mode & (mode >> 3) & S_IRWXO;
  const mode_t limit = S_IRWXU | everyone << 3 | everyone;
  outside_group_.try_emplace(group, ACCESSPERMS).first->second &= limit;
  // With an access list, the group's bits are a bound on its entries and not the group's own.
  if (getxattr(path.c_str(), "system.posix_acl_access", nullptr, 0) > 0) mode_ &= limit;
}

mode_t CommonPermissions::for_group(gid_t group) const {
  mode_t mode = mode_;
  for (const auto& [own, limit] : outside_group_) {
    if (own != group) mode &= limit;
  }
  return mode;
}

}  // namespace tilecast::cli
