// The race between one kernel's schedules.
#pragma once

#include <functional>
#include <vector>

#include "runtime/jit/kernel_cache.h"
#include "runtime/tuning/format.h"
#include "runtime/tuning/scratch.h"

namespace tilecast::runtime {

struct Trial {
  /// The call's spec with each schedule: the default first, and then the most promising.
  std::vector<codegen::KernelSpec> candidates;
  TuningSizes sizes;  ///< With the call's own rows.
  CallMemory memory;
  /// Enqueues the call, with `kernel` for that of `spec`, on scratch memory.
  std::function<void(const codegen::KernelSpec& spec, const Kernel& kernel,
                     std::span<const Move> moves, tilecast_stream stream)>
      launch;
};

struct Outcome {
  std::size_t winner = 0;
  std::int64_t schedules = 0;
  std::int64_t wrong = 0;
  double default_microseconds = 0;
  double best_microseconds = 0;
};

/// Waits for `stream`, and then works on one of its own.
Outcome run_trial(const Trial& trial, Device& device, tilecast_stream stream);

}  // namespace tilecast::runtime
