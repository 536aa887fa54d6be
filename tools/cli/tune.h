// `tilecast tune`.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tilecast::cli {

struct TuneOptions {
  /// A manifest's file, or the words of one line.
  std::vector<std::string> words;
  std::string output;
  int64_t schedules = 0;
};
void run_tune(const TuneOptions& options);

}  // namespace tilecast::cli
