/** Devices, and enough memory management to use tilecast without the CUDA headers. */
#ifndef TILECAST_DEVICE_H
#define TILECAST_DEVICE_H

#include <stddef.h>
#include <stdint.h>

#include "tilecast/status.h"

/** A cudaStream_t or CUstream; null is the default stream. The emulator ignores it. */
typedef void* tilecast_stream;

/** A CUDA device ordinal, or one of the two constants below. */
typedef int tilecast_device;

enum {
  /**
   * The emulator if the environment has TILECAST_DEVICE=emulator (read once). Otherwise, for a
   * tensor, the GPU that holds its memory; elsewhere, the thread's current GPU, or GPU 0.
   */
  TILECAST_DEVICE_AUTO = -1,
  /** Runs kernels on the CPU, on host memory, before the call returns. */
  TILECAST_DEVICE_EMULATOR = -2
};

TILECAST_ENUM(tilecast_device_attribute){
    /** 10 * major + minor: 90 for an H100. 0 for the emulator. */
    TILECAST_DEVICE_COMPUTE_CAPABILITY = 0,
    /** Streaming multiprocessors. 0 for the emulator. */
    TILECAST_DEVICE_SM_COUNT = 1,
    /** Bytes of device memory. 0 for the emulator. */
    TILECAST_DEVICE_MEMORY_BYTES = 2,
    /** The driver's CUDA version as 1000 * major + 10 * minor. 0 for the emulator. */
    TILECAST_DEVICE_DRIVER_VERSION = 3,
    /** NVRTC's version in the same form, for the emulator too. 0 if NVRTC is not found. */
    TILECAST_DEVICE_NVRTC_VERSION = 4,
    /** The ordinal or TILECAST_DEVICE_EMULATOR: what TILECAST_DEVICE_AUTO stands for. */
    TILECAST_DEVICE_ID = 5,
};

/** Counts the GPUs. With no driver or no GPU it succeeds and gives 0. */
TILECAST_API tilecast_status tilecast_device_count(int* count);

/** Reads a fact about a device. Facts are cached, so only the first call is slow. */
TILECAST_API tilecast_status tilecast_device_get_attribute(tilecast_device device,
                                                           tilecast_device_attribute attribute,
                                                           int64_t* value);

/** Gives the device's name, which stays valid until the process ends. */
TILECAST_API tilecast_status tilecast_device_get_name(tilecast_device device, const char** name);

/** Allocates device memory aligned to 256 bytes. Zero bytes give null. */
TILECAST_API tilecast_status tilecast_memory_allocate(tilecast_device device, size_t bytes,
                                                      void** memory);

/** Frees what tilecast_memory_allocate() gave for the same device. Null is ignored. */
TILECAST_API tilecast_status tilecast_memory_free(tilecast_device device, void* memory);

/** Copies between any two of host and device memory, after the work on `stream`, and waits. */
TILECAST_API tilecast_status tilecast_memory_copy(tilecast_device device, void* destination,
                                                  const void* source, size_t bytes,
                                                  tilecast_stream stream);

/** Enqueues setting `bytes` bytes of device memory to `value`. */
TILECAST_API tilecast_status tilecast_memory_fill(tilecast_device device, void* memory,
                                                  uint8_t value, size_t bytes,
                                                  tilecast_stream stream);

/** Waits for the work on `stream`. */
TILECAST_API tilecast_status tilecast_stream_synchronize(tilecast_device device,
                                                         tilecast_stream stream);

#endif
