/** The disk cache of compiled kernels (docs/deployment.md). All of this is thread-safe. */
#ifndef TILECAST_CACHE_H
#define TILECAST_CACHE_H

#include <stdint.h>

#include "tilecast/status.h"

/**
 * Gives the cache's absolute path, which need not exist yet. The text lives as long as the process.
 *
 * Like the other calls here, it fails with TILECAST_ERROR_FILE if the environment names no place.
 */
TILECAST_API tilecast_status tilecast_cache_get_directory(const char** path);

TILECAST_ENUM(tilecast_cache_attribute){
    /** This user's kernels in the cache. Reading this or the next lists the directory. */
    TILECAST_CACHE_KERNELS = 0,
    /** The size of their files, and of any that are unfinished. */
    TILECAST_CACHE_BYTES = 1,
    /** The size that the cache is kept under; INT64_MAX if there is none. */
    TILECAST_CACHE_LIMIT_BYTES = 2,
};

TILECAST_API tilecast_status tilecast_cache_get_attribute(tilecast_cache_attribute attribute,
                                                          int64_t* value);

/**
 * Removes this user's kernels from the disk, and leaves every other file.
 *
 * Other processes may be using the cache meanwhile. Kernels that are loaded stay so.
 */
TILECAST_API tilecast_status tilecast_cache_clear(void);

#endif
