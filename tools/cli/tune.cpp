#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <exception>
#include <optional>

#include "tilecast/tilecast.hpp"
#include "tilecast/tuning.h"
#include "tools/cli/commands.h"
#include "tools/cli/device.h"
#include "tools/cli/stored_files.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

/// More than the library accepts, so that it refuses a file that is cut off here.
constexpr std::size_t manifest_bytes_read = std::size_t{17} << 20;

struct Results {
  std::optional<Table> table;
  int tuned = 0;
  int improved = 0;
  /// Kept until the library has returned.
  std::exception_ptr failure;

  void print(const tilecast_tuning_result& result) {
    if (!table) {
      table.emplace(
          std::vector<std::string>{"Schedules", "Default µs", "  Best µs", "Speed-up", "Call"});
    }
    ++tuned;
    if (result.best_microseconds < result.default_microseconds) ++improved;
    table->print_row({result.wrong == 0
                          ? std::to_string(result.schedules)
                          : fmt::format("{}, {} wrong", result.schedules, result.wrong),
                      fmt::format("{:.2f}", result.default_microseconds),
                      fmt::format("{:.2f}", result.best_microseconds),
                      fmt::format("{:.2f}", result.default_microseconds / result.best_microseconds),
                      fmt::format("{}: {}", result.sizes, result.spec)});
  }
};

void observe(const tilecast_tuning_result* result, void* user_data) {
  auto& results = *static_cast<Results*>(user_data);
  try {
    results.print(*result);
  } catch (...) {
    results.failure = std::current_exception();
  }
}

/// The library makes the file of results, and its folders, with what the umask leaves.
void hide_results_like(const std::string& manifest) {
  const mode_t allowed = CommonPermissions().add(manifest).for_group(getegid());
  const mode_t may_enter = (allowed & (S_IRGRP | S_IROTH)) >> 2;
  umask(umask(0) | (~(allowed | may_enter) & (S_IRWXG | S_IRWXO)));
}

}  // namespace

void run_tune(const TuneOptions& options) {
  const std::string words = fmt::format("{}", fmt::join(options.words, " "));
  std::error_code absent;
  const bool is_line = options.words.size() > 1 || (words.find('=') != std::string::npos &&
                                                    words.find(' ') != std::string::npos &&
                                                    !std::filesystem::exists(words, absent));
  const std::string manifest = is_line ? words : read_start(words, manifest_bytes_read);
  if (!is_line) {
    check_distinct(words, options.output);
    hide_results_like(words);
  }
  const Device device = choose_device();

  Results results;
  check(tilecast_tuning_begin(options.output.empty() ? nullptr : options.output.c_str(), observe,
                              &results));
  if (options.schedules != 0) {
    check(tilecast_tuning_set_option(TILECAST_TUNING_SCHEDULES, options.schedules));
  }
  show_progress("Compiling");
  check(tilecast_tuning_run_manifest(manifest.data(), manifest.size(),
                                     is_line ? "the command line" : words.c_str(), device.id));
  check(tilecast_tuning_end());
  if (results.failure) std::rethrow_exception(results.failure);
  if (results.tuned == 0)
    fail("nothing was tuned; try 'tilecast tune gemm rows=128 n=4096 k=4096'");
  print_line(fmt::format("\nTuned {} on {}; {} faster than the default.", results.tuned,
                         device.name(), results.improved));
}

}  // namespace tilecast::cli
