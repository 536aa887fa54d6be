// Carries out the steps of a plan, a chunk at a time.
#pragma once

#include "tools/cli/checkpoint/input_file.h"
#include "tools/cli/checkpoint/plan.h"
#include "tools/cli/checkpoint/progress.h"
#include "tools/cli/operands.h"
#include "tools/cli/output_file.h"

namespace tilecast::cli {

class Converter {
 public:
  Converter(Device device, const Format& format, const InputFile& source)
      : device_(device), format_(format), source_(source) {}

  void copy(const Step& step, OutputFile& output, Progress& progress) const;
  RoundTripError quantize(const Step& step, OutputFile& output, Progress& progress) const;

 private:
  /// Calls `visit(values, operands)` on each chunk of the step's matrix, loaded on the device.
  template <class Visit>
  void for_each_chunk(const Step& step, Visit visit) const;
  [[nodiscard]] float find_amax(const Step& step) const;

  Device device_;
  Format format_;
  const InputFile& source_;
};

}  // namespace tilecast::cli
