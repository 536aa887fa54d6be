// A thread's tuning, from tilecast_tuning_begin() to tilecast_tuning_end().
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "runtime/tuning/trial.h"
#include "tilecast/tuning.h"

namespace tilecast::runtime {

class TuningSession {
 public:
  static void begin(std::filesystem::path file, tilecast_tuning_observer observer, void* user_data);
  static void end();

  /// This thread's, or null. It has none for the calls of trials and observers.
  static TuningSession* current();
  /// Refuses the call if there is none.
  static TuningSession& required();

  void set_option(tilecast_tuning_option option, std::int64_t value);

  /// False for what has been tuned already, for a call that only prepares, and during a capture.
  bool should_tune(const DeviceInfo& device, const codegen::KernelSpec& spec,
                   const TuningSizes& sizes, tilecast_stream stream);

  /// Runs the trial after the work on `stream`, and applies, stores and reports its outcome.
  void tune(Trial trial, Device& device, tilecast_stream stream);

 private:
  std::filesystem::path file_;
  tilecast_tuning_observer observer_ = nullptr;
  void* user_data_ = nullptr;
  std::optional<std::size_t> most_schedules_;
  std::set<std::string> tuned_;
  bool warned_of_capture_ = false;
  bool busy_ = false;
};

}  // namespace tilecast::runtime
