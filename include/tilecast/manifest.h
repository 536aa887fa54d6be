/** Manifests: lists of the kernels that a job needs. docs/deployment.md describes their text. */
#ifndef TILECAST_MANIFEST_H
#define TILECAST_MANIFEST_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/device.h"
#include "tilecast/kernels.h"

/**
 * Makes the kernels of the manifest in the `size` bytes at `text` ready on `device`, so that the
 * calls which it lists do not compile. Launches nothing, and returns when all are loaded.
 *
 * Takes what it can from packs and the disk cache, and compiles the rest on `threads` threads, or
 * with 0 on every core. Thread-safe; a call that needs one of the kernels meanwhile waits only for
 * that one.
 *
 * @return TILECAST_ERROR_INVALID_ARGUMENT for a wrong manifest, before anything is compiled.
 *         tilecast_last_error() then gives the line. After another error, finished work is kept.
 */
TILECAST_API tilecast_status tilecast_manifest_compile(const char* text, size_t size,
                                                       tilecast_device device, int threads);

/** The same for a file. Gives TILECAST_ERROR_FILE if it cannot be read. */
TILECAST_API tilecast_status tilecast_manifest_compile_file(const char* path,
                                                            tilecast_device device, int threads);

/** From now on, this thread's calls are also listed, as with TILECAST_RECORD. It does not nest. */
TILECAST_API tilecast_status tilecast_manifest_begin_recording(void);

/**
 * Ends that, even if it fails. `*text` gets the calls' manifest, and a terminating zero; free it
 * with tilecast_bytes_free(). Each line stands for 1 to `most_rows` rows, or a layer's tokens, and
 * with 0 for all.
 */
TILECAST_API tilecast_status tilecast_manifest_end_recording(int64_t most_rows, char** text);

/**
 * Lists the kernels that a manifest stands for on `target`, such as "sm_90a" or "emulator", without
 * tuned ones. Needs no GPU and compiles nothing.
 *
 * `*specs` gets their canonical lines in sorted order, each with its "\n", and a terminating zero;
 * free it with tilecast_bytes_free().
 */
TILECAST_API tilecast_status tilecast_manifest_expand(const char* text, size_t size,
                                                      const char* target, char** specs);

#endif
