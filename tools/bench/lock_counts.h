// Counts the mutexes that a thread takes, by standing in for pthread_mutex_lock in this program.
#pragma once

#include <cstdint>
#include <set>

namespace tilecast::bench {

struct LockCounts {
  /// Times that tilecast, or any other library, found a mutex taken.
  int64_t our_waits = 0;
  int64_t other_waits = 0;
  /// Those that tilecast locked.
  std::set<const void*> our_mutexes;
};

/// Counts this thread's locks into `counts` from now on. Null stops.
void count_locks(LockCounts* counts);

}  // namespace tilecast::bench
