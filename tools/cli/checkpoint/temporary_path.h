// Files and folders that do not outlive the command, even if a signal ends it.
#pragma once

#include <filesystem>
#include <string>

#include "runtime/support/work_folder.h"

namespace tilecast::cli {

/// Removes the file or empty folder at its path, if there is one. The newest must end first.
class TemporaryPath {
 public:
  explicit TemporaryPath(const std::filesystem::path& path);
  TemporaryPath(const TemporaryPath&) = delete;
  TemporaryPath& operator=(const TemporaryPath&) = delete;
  ~TemporaryPath();

  [[nodiscard]] const char* c_str() const { return path_.c_str(); }

 private:
  void remove() const;
  static void remove_all_and_die(int signal);

  std::string path_;
  const TemporaryPath* older_;
};

/// A private place in `folder` for one file or folder that is not yet whole.
class Staging {
 public:
  explicit Staging(const std::filesystem::path& folder);

  /// Nothing is there at first.
  [[nodiscard]] const char* c_str() const { return output_.c_str(); }

 private:
  runtime::WorkFolder work_;
  TemporaryPath folder_{work_.path()};
  TemporaryPath lock_{work_.lock_path()};
  TemporaryPath output_{work_.path() / "output"};
};

}  // namespace tilecast::cli
