#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tilecast::cli {

/// Runs this program again and gives its standard output. `settings` are NAME=VALUE entries that
/// override the environment. Throws unless it exits with 0.
std::string run_self(std::vector<std::string> arguments, std::vector<std::string> settings);

/// A new private folder, removed with all that is in it at the end.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace tilecast::cli
