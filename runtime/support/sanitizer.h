// Whether this build has AddressSanitizer, which the emulator then extends to its kernels.
#pragma once

#ifdef __SANITIZE_ADDRESS__
#define TILECAST_ADDRESS_SANITIZER 1
#elif defined(__has_feature)
#if __has_feature(address_sanitizer)
#define TILECAST_ADDRESS_SANITIZER 1
#endif
#endif

#ifdef TILECAST_ADDRESS_SANITIZER
#include <sanitizer/asan_interface.h>
#else
#define TILECAST_ADDRESS_SANITIZER 0
#endif
