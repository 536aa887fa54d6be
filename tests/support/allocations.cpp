#include "tests/support/allocations.h"

#include <cstdlib>
#include <new>

#include "tilecast/device.h"

namespace {

thread_local int64_t allocated = 0;

}  // namespace

// AddressSanitizer checks more with its own operators.
#ifndef __SANITIZE_ADDRESS__
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocated;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}
#endif

namespace tilecast::test {

int64_t allocations() { return allocated; }

bool counts_allocations() {
  const int64_t before = allocated;
  tilecast_device_count(nullptr);  // An error's message is allocated.
  return allocated != before;
}

}  // namespace tilecast::test
