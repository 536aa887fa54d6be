// LLVM's and libstdc++'s static libraries call arc4random, which glibc has only from 2.36.
#include <sys/random.h>

#include <cstdint>

extern "C" std::uint32_t arc4random() noexcept {
  std::uint32_t number = 0;
  // So few bytes come whole, and no signal interrupts the call.
  return getrandom(&number, sizeof number, 0) == sizeof number ? number : 0;
}
