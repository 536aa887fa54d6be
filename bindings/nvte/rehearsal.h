// Checking native calls without running them, so that a call made of several is refused whole.
#pragma once

#include <cstddef>

#include "bindings/nvte/error.h"
#include "tilecast/prepare.h"

namespace tilecast::nvte {

/// While it lives, this thread's native operations check and compile, but launch nothing.
class Rehearsal {
 public:
  Rehearsal() { check(tilecast_set_thread_mode(TILECAST_MODE_PREPARE, &previous_)); }
  Rehearsal(const Rehearsal&) = delete;
  Rehearsal& operator=(const Rehearsal&) = delete;
  ~Rehearsal() { tilecast_set_thread_mode(previous_, nullptr); }

 private:
  tilecast_thread_mode previous_ = TILECAST_MODE_RUN;
};

/// Calls `step(i)` for each i below `count`, unless any would be refused. A step must itself refuse
/// before it launches, so the first needs no rehearsal.
template <class Step>
void all_or_none(std::size_t count, Step step) {
  if (count > 1) {
    const Rehearsal rehearsal;
    for (std::size_t i = 1; i < count; ++i) step(i);
  }
  for (std::size_t i = 0; i < count; ++i) step(i);
}

}  // namespace tilecast::nvte
