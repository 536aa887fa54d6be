// Carries out the steps of a plan, a chunk at a time.
#pragma once

#include "tools/cli/checkpoint/input_file.h"
#include "tools/cli/checkpoint/plan.h"
#include "tools/cli/operands.h"
#include "tools/cli/output_file.h"

namespace tilecast::cli {

/// Shows how much of a job's input is done.
class Progress {
 public:
  explicit Progress(uint64_t total_bytes) : total_(total_bytes) {}
  void advance(uint64_t bytes);

 private:
  uint64_t total_;
  uint64_t done_ = 0;
};

class Converter {
 public:
  Converter(Device device, const Format& format, const InputFile& source)
      : device_(device), format_(format), source_(source) {}

  void copy(const Step& step, OutputFile& output, Progress& progress) const;
  [[nodiscard]] float find_amax(const Step& step) const;
  /// `amax` counts only in a format that needs the tensor's, and is at least find_amax().
  RoundTripError quantize(const Step& step, float amax, OutputFile& output,
                          Progress& progress) const;

 private:
  /// Calls `visit(values, operands)` on each chunk of the step's matrix, loaded on the device.
  template <class Visit>
  void for_each_chunk(const Step& step, Visit visit) const;

  Device device_;
  Format format_;
  const InputFile& source_;
};

}  // namespace tilecast::cli
