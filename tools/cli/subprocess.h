// Another program, whose standard output is read here.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "tools/cli/descriptor.h"

namespace tilecast::cli {

/// It shares only standard error with this process, and is killed when this object or this thread
/// ends, however that comes about.
class Subprocess {
 public:
  /// The first argument names the program, by its path or on PATH. `settings` are NAME=VALUE
  /// entries that override the environment. Throws if the program cannot be started.
  explicit Subprocess(std::vector<std::string> arguments, std::vector<std::string> settings = {});
  Subprocess(const Subprocess&) = delete;
  Subprocess& operator=(const Subprocess&) = delete;
  ~Subprocess();

  /// The next line of its output, without the newline, or nothing at the end.
  std::optional<std::string> read_line();
  /// Waits for its end. Unless that is an exit with 0, says what it was: "exited with status 1".
  [[nodiscard]] std::optional<std::string> wait();

 private:
  int reap();

  pid_t id_ = 0;
  Descriptor output_;
  std::string unread_;
};

}  // namespace tilecast::cli
