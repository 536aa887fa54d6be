/** Packs: files of kernels that were compiled ahead of time. docs/packs.md describes them. */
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
 * Free `*json` with tilecast_emit_free().
 */
TILECAST_API tilecast_status tilecast_pack_describe(const char* path, char** json);

#endif
