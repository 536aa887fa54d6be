// Whether this thread's operations stop once their kernels are loaded.
#pragma once

#include "tilecast/prepare.h"

namespace tilecast::runtime {

inline constinit thread_local tilecast_thread_mode thread_mode = TILECAST_MODE_RUN;

inline bool only_prepares() { return thread_mode == TILECAST_MODE_PREPARE; }

}  // namespace tilecast::runtime
