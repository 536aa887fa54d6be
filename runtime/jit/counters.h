// What the JIT has done since the process started.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "tilecast/kernels.h"

namespace tilecast::runtime {

inline constexpr int counter_count = TILECAST_COUNTER_COMPILE_MICROSECONDS + 1;

inline std::atomic<std::int64_t>& counter(tilecast_counter which) {
  static constinit std::array<std::atomic<std::int64_t>, counter_count> counters{};
  return counters[which];
}

}  // namespace tilecast::runtime
