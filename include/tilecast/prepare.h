/** Loading the kernels of a call ahead of time, from the call's own tensors. */
#ifndef TILECAST_PREPARE_H
#define TILECAST_PREPARE_H

#include "tilecast/status.h"

TILECAST_ENUM(tilecast_thread_mode){
    /** The default. */
    TILECAST_MODE_RUN = 0,
    /**
     * Operations check their arguments, and find, compile and load their kernels, but launch none,
     * and neither read nor write their tensors' memory. The tilecast_memory_ calls work as always.
     */
    TILECAST_MODE_PREPARE = 1,
};

/** Sets what this thread's operations do. `previous`, unless null, gets the mode that it had. */
TILECAST_API tilecast_status tilecast_set_thread_mode(tilecast_thread_mode mode,
                                                      tilecast_thread_mode* previous);

#endif
