// Files and folders that do not outlive the command, even if a signal ends it.
#pragma once

#include <filesystem>
#include <string>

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

/// A new hidden name in `folder`, for output that is not yet whole.
std::filesystem::path partial_name(const std::filesystem::path& folder);
bool is_partial_name(const std::filesystem::path& path);

}  // namespace tilecast::cli
