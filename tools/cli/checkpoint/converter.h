// Carries out the steps of a plan, a chunk at a time.
#pragma once

#include "tools/cli/checkpoint/files.h"
#include "tools/cli/checkpoint/plan.h"
#include "tools/cli/operands.h"

namespace tilecast::cli {

class Converter {
 public:
  Converter(Device device, const Format& format, const InputFile& source, OutputFile& output)
      : device_(device), format_(format), source_(source), output_(output) {}

  void copy(const Step& step);
  RoundTripError quantize(const Step& step);

 private:
  /// Calls `visit(values, operands)` on each chunk of the step's matrix, loaded on the device.
  template <class Visit>
  void for_each_chunk(const Step& step, Visit visit) const;
  /// Writes `memory` at `offset`, and moves that past it.
  void append(const Memory& memory, uint64_t& offset);
  void advance(uint64_t source_bytes);

  Device device_;
  Format format_;
  const InputFile& source_;
  OutputFile& output_;
  uint64_t bytes_done_ = 0;
};

}  // namespace tilecast::cli
