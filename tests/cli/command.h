// Runs the built `tilecast` command in a folder of the test's own.
#pragma once

#include <gmock/gmock.h>
#include <sys/resource.h>

#include <filesystem>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace tilecast::test {

struct Outcome {
  /// The exit status, or minus the signal that ended the command.
  int status;
  std::string output;
  std::string errors;
};

struct Conditions {
  std::map<std::string, std::string> environment{};
  rlim_t file_size_limit = RLIM_INFINITY;
  /// Not applied under a sanitizer, which maps terabytes.
  rlim_t memory_limit = RLIM_INFINITY;
  /// Sent when the first output arrives. More output than a pipe holds keeps the command waiting.
  int signal = 0;
  /// Called at that time too.
  std::function<void()> meanwhile{};
};

std::string read_file(const std::filesystem::path& path);

class CommandTest : public testing::Test {
 protected:
  CommandTest();
  ~CommandTest() override;

  Outcome run(std::vector<std::string> arguments, const Conditions& conditions = {}) const;

  void write(const std::string& name, const std::string& bytes) const;
  std::string read(const std::string& name) const { return read_file(folder / name); }
  std::set<std::string> files() const;
  int mode_of(const std::string& name) const;
  void set_mode(const std::string& name, int mode) const;

  std::filesystem::path folder;
};

/// Ended with `status`, and named `cause` on standard error.
testing::AssertionResult failed(const Outcome& outcome, int status, const std::string& cause);
testing::AssertionResult succeeded(const Outcome& outcome);

}  // namespace tilecast::test
