// What happens once in a process is tested in a child: this binary again, running one scenario.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/types.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/cases.h"

namespace tilecast::test {

int64_t compiles();
int64_t disk_hits();

/// A small case that needs one kernel.
Case group_case(int64_t rows = 4, int64_t width = 256);

/// The body of a child, defined at namespace scope. It may use assertions, and exceptions.
struct Scenario {
  Scenario(const char* scenario_name, void (*body)());
  const char* name;
};

/// Runs group_case() and compares it with the reference.
extern const Scenario quantize_once;

struct Outcome {
  /// As waitpid() gives it.
  int status = 0;
  std::string output;
  std::string errors;
  int64_t compiles = -1;
  int64_t disk_hits = -1;
};

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

MATCHER_P2(SucceededWith, compiles, disk_hits, "") {
  return arg.status == 0 && arg.compiles == compiles && arg.disk_hits == disk_hits;
}
inline auto Compiled() { return SucceededWith(1, 0); }
inline auto HitTheDisk() { return SucceededWith(0, 1); }

/// The child got the error `status` with `text` in its message.
MATCHER_P2(FailedWith, status, text, "") {
  return arg.status != 0 &&
         arg.output.find("status " + std::to_string(status) + ": ") != std::string::npos &&
         arg.output.find(text) != std::string::npos;
}

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& bytes);
int count_of(const std::string& text, const std::string& part);

/// The file of a loaded library whose name starts with `prefix`, or an empty path.
std::filesystem::path loaded_library(const std::string& prefix);

/// Gives its children an empty cache, and the emulator, which starts faster than a GPU.
class ProcessTest : public testing::Test {
 protected:
  ProcessTest();
  ~ProcessTest() override;

  /// Makes the children use device() instead.
  void use_test_device();
  /// Makes them compile with a script that runs `commands`, with the source in $1, and then c++.
  void wrap_compiler(const std::string& commands);

  Outcome run(const Scenario& scenario = quantize_once);
  std::vector<Outcome> run_together(int count, const Scenario& scenario = quantize_once);

  /// All but the tally, in which the cache keeps its size.
  std::vector<std::filesystem::path> cache_files() const;
  std::filesystem::path tally() const;

  std::filesystem::path root_;
  std::filesystem::path cache_;
  /// Changes to the children's environment. Nothing unsets a variable.
  std::map<std::string, std::optional<std::string>> environment_;

 private:
  pid_t start(const Scenario& scenario, const std::string& stem);
};

}  // namespace tilecast::test
