// A folder of files that is complete or absent.
#pragma once

#include <list>

#include "tools/cli/checkpoint/temporary_path.h"
#include "tools/cli/permissions.h"

namespace tilecast::cli {

/// Gathers files in a hidden folder, which only commit() makes into the output.
class OutputFolder {
 public:
  /// `path` must be new or an empty folder, on a disk with room for `bytes`. The folders that
  /// are made are no more open than their like in `source`.
  OutputFolder(const std::filesystem::path& path, uint64_t bytes, std::filesystem::path source);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  /// What limits the permissions of a file that is made of the source's `name`.
  [[nodiscard]] CommonPermissions permissions_for(const std::string& name) const;
  /// Where to write the file `name`. Files appear in the order in which they were added.
  std::filesystem::path add(const std::string& name);
  void commit();

 private:
  std::filesystem::path path_;
  std::filesystem::path source_;
  /// A folder that exists may be a mount point or someone's working folder, so it is not replaced.
  bool existed_;
  Staging staging_;
  std::list<TemporaryPath> files_;
};

}  // namespace tilecast::cli
