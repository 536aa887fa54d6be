/** A view of the generated kernels, and of what the JIT has done. */
#ifndef TILECAST_KERNELS_H
#define TILECAST_KERNELS_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/status.h"

/** The forms that a kernel passes through. The text of each may change between releases. */
TILECAST_ENUM(tilecast_stage){
    /** The spec's canonical line, with defaults and the schedule filled in. */
    TILECAST_STAGE_SPEC = 0,
    /** The program in the `tile` dialect. */
    TILECAST_STAGE_TILE_IR = 1,
    /** The same, distributed to threads. */
    TILECAST_STAGE_THREAD_IR = 2,
    TILECAST_STAGE_CUDA = 3,
    /** This and the next need NVRTC. */
    TILECAST_STAGE_PTX = 4,
    TILECAST_STAGE_CUBIN = 5,
};

/**
 * Generates the kernel that the line `spec` describes (docs/deployment.md), up to `stage`. Needs no
 * GPU, and uses no cache.
 *
 * `*bytes` gets `*size` bytes and a terminating zero; free it with tilecast_bytes_free(). `size`
 * may be null.
 */
TILECAST_API tilecast_status tilecast_emit(const char* spec, tilecast_stage stage, char** bytes,
                                           size_t* size);

TILECAST_API void tilecast_bytes_free(char* bytes);

TILECAST_ENUM(tilecast_counter){
    /** Kernels that were compiled for this process to run. */
    TILECAST_COUNTER_COMPILES = 0,
    /** Kernels that were loaded from the disk cache. */
    TILECAST_COUNTER_DISK_HITS = 1,
    /** Kernels that were loaded from a pack. */
    TILECAST_COUNTER_PACK_HITS = 2,
    /** Times that a kernel was in no pack or cache, whether or not it could then be compiled. */
    TILECAST_COUNTER_MISSES = 3,
    /** The time spent generating and compiling, summed over threads. */
    TILECAST_COUNTER_COMPILE_MICROSECONDS = 4,
};

/** Reads a count that runs from the start of the process. */
TILECAST_API tilecast_status tilecast_get_counter(tilecast_counter counter, int64_t* value);

#endif
