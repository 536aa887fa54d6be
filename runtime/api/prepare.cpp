#include "runtime/plan/plan.h"
#include "runtime/support/error.h"

using namespace tilecast::runtime;

tilecast_status tilecast_set_thread_mode(tilecast_thread_mode mode,
                                         tilecast_thread_mode* previous) {
  return guard(__func__, [&] {
    if (mode != TILECAST_MODE_RUN && mode != TILECAST_MODE_PREPARE) {
      refuse("mode is {}, which is not a tilecast_thread_mode", static_cast<int>(mode));
    }
    if (previous != nullptr) *previous = thread_mode;
    thread_mode = mode;
  });
}
