// First calls. Only a new process has none of the JIT's state, so the command starts itself.
#pragma once

#include <span>
#include <vector>

#include "tools/cli/formats.h"

namespace tilecast::cli {

/// The unlisted subcommand that the new process is given.
inline constexpr const char* first_call_command = "internal-first-call";
inline constexpr int64_t first_call_rows = 128;

struct FirstCall {
  double context_milliseconds = 0;  ///< Opening the device, which is not part of the call.
  double milliseconds = 0;          ///< Until the result is ready.
  int64_t compiles = 0;
  int64_t disk_hits = 0;
  int64_t pack_hits = 0;
  double relative_error = 0;  ///< Of the output, which has passed Operands::verify().

  [[nodiscard]] int64_t kernels() const { return compiles + disk_hits + pack_hits; }
};

struct ColdAndCached {
  FirstCall cold;
  FirstCall cached;
};

/// Calls each format in turn in one process with an empty, temporary cache, and then in another
/// with the cache that the first left.
std::vector<ColdAndCached> time_first_calls(std::span<const Format> jobs, const InputType& type,
                                            int64_t width);

/// The new process's side: prints a FirstCall for each format.
void run_first_calls(std::span<const Format> jobs, const InputType& type, int64_t width);

}  // namespace tilecast::cli
