/** Packs: files of kernels that were compiled ahead of time. docs/deployment.md describes them. */
#ifndef TILECAST_PACK_H
#define TILECAST_PACK_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/kernels.h"

/**
 * Adds a pack to those in which calls look for their kernels, after the packs of TILECAST_PACK and
 * those that were loaded earlier. It serves every device until the process ends. A pack is code:
 * load only one that you would run as a program.
 *
 * Reads only the index and the tuning choices, keeps the file open, and needs no GPU. A pack of
 * another generator loads with a warning, and gives only its tuning choices. Thread-safe.
 *
 * @return TILECAST_ERROR_FILE if it cannot be read, is damaged, or has a later format.
 */
TILECAST_API tilecast_status tilecast_pack_load_file(const char* path);

/** The same for the `size` bytes at `bytes`, which are copied. */
TILECAST_API tilecast_status tilecast_pack_load_memory(const void* bytes, size_t size);

TILECAST_ENUM(tilecast_pack_input_kind){
    /** The path of a manifest, or of a pack whose manifests and tuning choices are built anew. */
    TILECAST_PACK_SOURCE = 0,
    /**
     * A kind of GPU, such as "sm_90a", or "emulator". A manifest needs at least one. With none, a
     * pack keeps its own.
     */
    TILECAST_PACK_TARGET = 1,
    /** The path of a file of tuning choices; or null, for those that are stored on this machine. */
    TILECAST_PACK_TUNING = 2,
};

typedef struct tilecast_pack_input {
  tilecast_pack_input_kind kind;
  const char* value;
} tilecast_pack_input;

/** Is called with `done` from 0 to `total` kernels, by one thread at a time. Nonzero cancels. */
typedef int (*tilecast_pack_progress)(int64_t done, int64_t total, void* context);

/**
 * Builds a pack from `count` inputs, in which each kind may be repeated. Needs NVRTC but no GPU,
 * and uses the disk cache. The same inputs, library and compiler give the same bytes.
 *
 * Compiles on `threads` threads, or with 0 on every core. `progress` may be null. `*bytes` gets
 * `*size` bytes; free them with tilecast_bytes_free().
 *
 * @return TILECAST_ERROR_UNAVAILABLE if there is no compiler, or `progress` cancelled the build.
 */
TILECAST_API tilecast_status tilecast_pack_build(const tilecast_pack_input* inputs, size_t count,
                                                 int threads, tilecast_pack_progress progress,
                                                 void* context, char** bytes, size_t* size);

/**
 * Makes one pack of the `count` at `paths`, which must be of one generator, with no compiling. A
 * kernel that several hold comes from the first. The result is as tilecast_pack_build()'s.
 */
TILECAST_API tilecast_status tilecast_pack_merge(const char* const* paths, size_t count,
                                                 char** bytes, size_t* size);

/** Checks and decompresses all of a pack, of any generator, without loading it. */
TILECAST_API tilecast_status tilecast_pack_verify(const char* path);

/**
 * Describes a pack, of any generator, as a JSON object to which later releases may add members.
 * Free `*json` with tilecast_bytes_free().
 */
TILECAST_API tilecast_status tilecast_pack_describe(const char* path, char** json);

#endif
