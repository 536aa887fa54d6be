// An output is never open to anyone who could not use the inputs that it was made from.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <map>

namespace tilecast::cli {

/// The permissions that some files, or some folders, have in common.
class CommonPermissions {
 public:
  /// Passes over what is absent, and over pipes and devices, whose modes say nothing of the data.
  CommonPermissions& add(const std::filesystem::path& path);
  /// Leaves nothing to those who cannot enter `folder`.
  CommonPermissions& add_enclosing(const std::filesystem::path& folder);

  /// The widest mode for a file of `group`.
  [[nodiscard]] mode_t for_group(gid_t group) const;
  /// The mode to create it with, before its group is known.
  [[nodiscard]] mode_t widest() const { return mode_; }

 private:
  void add_mode(const std::filesystem::path& path, mode_t mode, gid_t group);

  mode_t mode_ = ACCESSPERMS;
  /// For each group among the inputs, the limit on a file that has another.
  std::map<gid_t, mode_t> outside_group_;
};

}  // namespace tilecast::cli
