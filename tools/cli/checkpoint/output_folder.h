// A folder of files that is complete or absent.
#pragma once

#include <list>
#include <vector>

#include "tools/cli/checkpoint/temporary_path.h"
#include "tools/cli/permissions.h"

namespace tilecast::cli {

/// Gathers files in a hidden folder, which only commit() makes into the output.
class OutputFolder {
 public:
  /// `path` must be new or an empty folder. Each file and folder that is made is no more open than
  /// its like in `source`.
  OutputFolder(const std::filesystem::path& path, std::filesystem::path source);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();

  /// Where the files are until commit(). They then appear in the order in which they were added.
  [[nodiscard]] std::filesystem::path staging() const { return staging_.c_str(); }
  /// Adds the source's file `name` as it is.
  void add_copy(const std::string& name);
  /// Adds an empty file, for another process to fill before commit().
  void add_blank(const std::string& name);
  void commit();

 private:
  struct Blank {
    std::string name;
    mode_t final_mode;
  };

  [[nodiscard]] CommonPermissions permissions_for(const std::string& name) const;
  std::filesystem::path add(const std::string& name);
  void seal(const Blank& blank) const;

  std::filesystem::path path_;
  std::filesystem::path source_;
  /// A folder that exists may be a mount point or someone's working folder, so it is not replaced.
  bool existed_;
  Staging staging_;
  std::list<TemporaryPath> files_;
  std::vector<Blank> blanks_;
};

}  // namespace tilecast::cli
