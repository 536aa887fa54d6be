// What running a plan asks of tuning and manifests, which define these functions. With no tuning
// results, no thread tuning and nothing recorded, they cost a call four loads.
#pragma once

#include <atomic>
#include <string>

#include "runtime/plan/plan.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {

/// False once it is known that there is no tuning result at all.
inline constinit std::atomic<bool> may_have_choices{true};
inline constinit std::atomic<int> tuning_threads{0};

inline bool any_choices() { return may_have_choices.load(std::memory_order_relaxed); }
inline bool any_tuning() { return tuning_threads.load(std::memory_order_relaxed) != 0; }

/// Gives `spec`, which is the step's, the schedule that was tuned for it, and says whether it did.
bool take_tuned_schedule(const Step& step, const DeviceInfo& device, codegen::KernelSpec& spec);

/// If this thread is tuning, times the schedules of the `bound` steps, which are launched together.
/// All that they read is on `stream`, and none of the call's memory is written.
void tune(std::span<const Step> bound, Device& device, const Relocation& relocation,
          tilecast_stream stream);

/// For a thread that is recording, and for TILECAST_RECORD, with which a known call takes no lock
/// and allocates nothing, and none ever fails.
void record(const Plan& plan);

/// Why the loaded packs lack some of `specs`, and last the manifest lines to add. `plan` may be
/// null.
std::string advice_on_miss(std::span<const codegen::KernelSpec> specs, const Plan* plan);

/// Runs `find`. If that needs a compiler and has none, adds the advice to its error.
void explain_misses(std::span<const codegen::KernelSpec> specs, const Plan* plan,
                    const auto& find) try {
  find();
} catch (const Error& error) {
  if (error.status != TILECAST_ERROR_UNAVAILABLE) throw;
  fail(error.status, "{}\n{}", error.what(), advice_on_miss(specs, plan));
}

}  // namespace tilecast::runtime
