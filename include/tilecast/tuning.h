/**
 * Tuning: times the schedules of quantizers and products, and stores the fastest for each card.
 * Later calls, in this process and in others, use them. docs/deployment.md has the details.
 */
#ifndef TILECAST_TUNING_H
#define TILECAST_TUNING_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/device.h"
#include "tilecast/status.h"

/** What tuning one kernel found. Later releases may add members at the end. */
typedef struct tilecast_tuning_result {
  /** The winner's spec. */
  const char* spec;
  /** Of the call that was timed, such as "rows=4096 n=7168 k=2048". */
  const char* sizes;
  /** The schedules that were run, the default included. */
  int64_t schedules;
  /** Those of them whose output was not the default's. They cannot win. */
  int64_t wrong;
  double default_microseconds;
  /** The same as the default's if no schedule was clearly faster. */
  double best_microseconds;
} tilecast_tuning_result;

/** `result` and its text are valid during the call. */
typedef void (*tilecast_tuning_observer)(const tilecast_tuning_result* result, void* user_data);

/**
 * Until tilecast_tuning_end(), this thread's calls tune their kernels before they run: once for
 * each kernel and bucket of sizes. Such a call waits for its stream, and takes seconds. Trials
 * write only to scratch memory, so tensors end as after an ordinary call. A call on a stream that
 * is being captured tunes nothing.
 *
 * Each result applies at once, is merged into `file`, and is passed to `observer`, which may be
 * null. A null `file` stands for the one that every process reads: TILECAST_TUNING_FILE, or else
 * tilecast/tuning.txt in the user's data directory. "/dev/null" stores nothing.
 *
 * @return TILECAST_ERROR_FILE if the file cannot be written, or holds something else.
 */
TILECAST_API tilecast_status tilecast_tuning_begin(const char* file,
                                                   tilecast_tuning_observer observer,
                                                   void* user_data);

TILECAST_ENUM(tilecast_tuning_option){
    /** 1 to 1,024: the most schedules tried for a kernel. 64 by default; 4 on the emulator. */
    TILECAST_TUNING_SCHEDULES = 0,
};

/** Sets an option for the rest of this thread's tuning. */
TILECAST_API tilecast_status tilecast_tuning_set_option(tilecast_tuning_option option,
                                                        int64_t value);

/**
 * While this thread is tuning, makes the calls that the `size` bytes of a manifest list, on random
 * operands. Errors start with `name`, which may be null, and the line. All lines are read before
 * the first is tuned.
 */
TILECAST_API tilecast_status tilecast_tuning_run_manifest(const char* manifest, size_t size,
                                                          const char* name, tilecast_device device);

TILECAST_API tilecast_status tilecast_tuning_end(void);

/** Makes the results in `file` apply to all threads from now on, in place of earlier ones. */
TILECAST_API tilecast_status tilecast_tuning_load(const char* file);

#endif
