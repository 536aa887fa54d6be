// Where calls meet tuning. With no choices and no thread tuning, that costs them two loads.
#pragma once

#include <atomic>

#include "runtime/device/device.h"

namespace tilecast::runtime {

class Sequence;
struct Job;
struct Product;

/// False once it is known that there is no choice at all.
inline constinit std::atomic<bool> may_have_choices{true};

inline constinit std::atomic<int> tuning_threads{0};

inline bool any_choices() { return may_have_choices.load(std::memory_order_relaxed); }
inline bool any_tuning() { return tuning_threads.load(std::memory_order_relaxed) != 0; }

// These two do nothing unless this thread is tuning. They write none of the call's memory.
void tune_sequence(const Sequence& sequence, Device& device, const Job& job,
                   tilecast_stream stream);
/// Once all that the product reads is on `stream`.
void tune_product(const Product& product, Device& device, tilecast_stream stream);

/// Gives the kernels their tuned schedules.
void apply_choices(Sequence& sequence, Device& device, const Job& job);

}  // namespace tilecast::runtime
