/** Your own kernels, written in the `tile` dialect. docs/kernels.md describes it. */
#ifndef TILECAST_PROGRAM_H
#define TILECAST_PROGRAM_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/config.h"
#include "tilecast/kernels.h"
#include "tilecast/tensor.h"

/** Opaque, like a tensor's handle. A program never changes, so threads may share it. */
typedef struct tilecast_program_handle* tilecast_program;

/**
 * Parses and verifies the `size` bytes at `text`, which are copied. Needs no GPU.
 *
 * @return TILECAST_ERROR_INVALID_ARGUMENT for a wrong program. tilecast_last_error() then gives the
 *         line and column.
 */
TILECAST_API tilecast_status tilecast_program_create(const char* text, size_t size,
                                                     tilecast_program* program);

/** Null is ignored. Launched kernels, and graphs that hold them, are not affected. */
TILECAST_API tilecast_status tilecast_program_destroy(tilecast_program program);

/**
 * Sets `*count` to the number of the program's views. For each of the first `capacity`, sets its
 * entry of `written` to 1 if the program writes to it, and to 0 if it only reads.
 */
TILECAST_API tilecast_status tilecast_program_written_views(tilecast_program program,
                                                            uint8_t* written, size_t capacity,
                                                            size_t* count);

/**
 * Runs the program over a domain of `rows` x `width`. An empty domain launches nothing.
 *
 * `tensors` has one tensor for each view argument, in order; only its data slot is used. `scalars`
 * has one number for each of the other arguments: it is rounded for an f32, and must be a whole
 * number from -2^31 to 2^32 - 1 for an i32.
 *
 * If any of the tensors is grouped, the domain is their capacity, and the program runs over each
 * member as over a domain of its own. The members share the tensors that are not grouped.
 *
 * Enqueues work on `stream` and returns; the tensors' memory must outlive that work. The first
 * launch for a width and alignment that is in no cache compiles a kernel. Thread-safe.
 */
TILECAST_API tilecast_status tilecast_program_launch(tilecast_program program, int64_t rows,
                                                     int64_t width, const tilecast_tensor* tensors,
                                                     size_t tensor_count, const double* scalars,
                                                     size_t scalar_count, tilecast_stream stream);

/**
 * Makes a program the epilogue of the config's GEMMs, or of its MoE layers' first GEMM, in place of
 * an activation; a null `program` removes it. `tensors` and `scalars` are its arguments but for the
 * accumulator and the result. The config keeps the program; the tensors must be alive whenever the
 * config is used. The domain is the output, and a view that all rows share may have a row for each
 * expert.
 */
TILECAST_API tilecast_status tilecast_config_set_epilogue(
    tilecast_config config, tilecast_program program, const tilecast_tensor* tensors,
    size_t tensor_count, const double* scalars, size_t scalar_count);

/**
 * Has the config's GEMMs decode their weights, which are the codes and row-major scales that
 * `program` takes, to BF16; a null `program` ends that. The config keeps the program.
 */
TILECAST_API tilecast_status tilecast_config_set_decoder(tilecast_config config,
                                                         tilecast_program program);

/** Like tilecast_emit(), for the kernel that `fields` choose, such as "width=7168 target=sm_89". */
TILECAST_API tilecast_status tilecast_program_emit(tilecast_program program, const char* fields,
                                                   tilecast_stage stage, char** bytes,
                                                   size_t* size);

#endif
