/**
 * Plans: calls that are checked and bound once, and then run again on other memory.
 *
 * A plan keeps no tensor or config handle, and never changes, so threads may share it. It follows
 * later tuning results and packs as its calls would.
 */
#ifndef TILECAST_PLAN_H
#define TILECAST_PLAN_H

#include <stddef.h>

#include "tilecast/device.h"
#include "tilecast/status.h"

/** Opaque, like a tensor's handle. */
typedef struct tilecast_plan_handle* tilecast_plan;

/** Memory that holds the first byte of one or more slots, which then move with it. */
typedef struct tilecast_region {
  const void* data;
  size_t bytes;
} tilecast_region;

/**
 * From now on, each operation that succeeds on this thread is also added to a plan. It still runs,
 * unless the thread is in TILECAST_MODE_PREPARE. The tilecast_memory_ calls are not operations.
 */
TILECAST_API tilecast_status tilecast_plan_begin(void);

/**
 * Gives the plan of the operations since tilecast_plan_begin(), or with a null `plan` discards
 * them. Planning ends even if this fails.
 *
 * @return TILECAST_ERROR_INVALID_ARGUMENT if a slot that they use starts in none of `regions`.
 */
TILECAST_API tilecast_status tilecast_plan_end(const tilecast_region* regions, size_t count,
                                               tilecast_plan* plan);

/**
 * Enqueues the plan's operations on `stream`, with each region moved to its entry of `addresses`.
 * With up to 64 slots it allocates nothing on the host.
 *
 * @return TILECAST_ERROR_INVALID_ARGUMENT, with nothing launched, if a slot would be on another
 *         device or less aligned than it was (up to 16 bytes); if regions whose slots met have not
 *         moved together; or if a slot that is written would newly meet another.
 */
TILECAST_API tilecast_status tilecast_plan_run(tilecast_plan plan, const void* const* addresses,
                                               size_t count, tilecast_stream stream);

/**
 * The same with other `scalars` for the plan's program or epilogue, in the order that it took them.
 *
 * @return TILECAST_ERROR_INVALID_ARGUMENT also if several of the plan's operations have scalars, or
 *         if one changes that says where memory is: a table's rows, or the start of slices.
 */
TILECAST_API tilecast_status tilecast_plan_run_with_scalars(tilecast_plan plan,
                                                            const void* const* addresses,
                                                            size_t count, const double* scalars,
                                                            size_t scalar_count,
                                                            tilecast_stream stream);

/** Null is ignored. Work that is enqueued, and graphs that hold it, are not affected. */
TILECAST_API tilecast_status tilecast_plan_destroy(tilecast_plan plan);

#endif
