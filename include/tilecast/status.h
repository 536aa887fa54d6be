/** Status codes, error messages and the library's version. */
#ifndef TILECAST_STATUS_H
#define TILECAST_STATUS_H

#ifdef __cplusplus
#define TILECAST_API extern "C" __attribute__((visibility("default")))
/* A fixed underlying type makes any int a legal value, which the library can then refuse. */
#define TILECAST_ENUM(name) enum name : int
#else
#define TILECAST_API __attribute__((visibility("default")))
#define TILECAST_ENUM(name) \
  typedef int name;         \
  enum
#endif

/** The result of a call. Later releases may add codes, to this and to every other enum. */
TILECAST_ENUM(tilecast_status){
    TILECAST_OK = 0,
    /** A value, shape, dtype, address or device is wrong. Nothing was launched or changed. */
    TILECAST_ERROR_INVALID_ARGUMENT = 1,
    /** A handle is null, was never issued, or has been destroyed. */
    TILECAST_ERROR_INVALID_HANDLE = 2,
    /** The request is well formed, but tilecast or the card cannot do it. */
    TILECAST_ERROR_UNSUPPORTED = 3,
    /** The driver, a GPU, NVRTC or the emulator's compiler is missing or unusable. */
    TILECAST_ERROR_UNAVAILABLE = 4,
    /** A kernel did not compile. */
    TILECAST_ERROR_COMPILATION = 5,
    /** The driver reported a failure. */
    TILECAST_ERROR_DEVICE = 6,
    TILECAST_ERROR_OUT_OF_MEMORY = 7,
    /** A fault in tilecast. */
    TILECAST_ERROR_INTERNAL = 8,
    /** A file cannot be read or written, is damaged, or comes from a later release. */
    TILECAST_ERROR_FILE = 9,
};

/**
 * Explains the last call that failed on this thread; empty if none has.
 *
 * The text is valid until the next failure on this thread.
 */
TILECAST_API const char* tilecast_last_error(void);

/** The library's version, as "MAJOR.MINOR.PATCH". */
TILECAST_API const char* tilecast_version(void);

#endif
