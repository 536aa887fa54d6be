// The prepare mode for a scope, which the bindings share.
#pragma once

#include "tilecast/prepare.h"

namespace tilecast {

/// While it lives, this thread's operations check and compile, but launch nothing.
class Preparing {
 public:
  // Only an unknown mode is refused.
  Preparing() { tilecast_set_thread_mode(TILECAST_MODE_PREPARE, &previous_); }
  Preparing(const Preparing&) = delete;
  Preparing& operator=(const Preparing&) = delete;
  ~Preparing() { tilecast_set_thread_mode(previous_, nullptr); }

 private:
  tilecast_thread_mode previous_ = TILECAST_MODE_RUN;
};

}  // namespace tilecast
