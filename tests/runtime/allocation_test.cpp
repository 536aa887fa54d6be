#include <cstdlib>
#include <new>
#include <thread>

#include "tests/runtime/process.h"

namespace {

thread_local int64_t allocations = 0;

}  // namespace

// AddressSanitizer checks more with its own operators.
#ifndef __SANITIZE_ADDRESS__
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  std::free(memory);
}
#endif

namespace tilecast::test {
namespace {

template <class Job>
int64_t allocations_in(const Job& job) {
  const int64_t before = allocations;
  check(job.run());
  return allocations - before;
}

template <class Job>
void expect_warm_calls_allocate_nothing(const Case& c) {
  const Job job(c);
  check(job.run());
  EXPECT_EQ(allocations_in(job), 0) << c;
  std::jthread([&] { EXPECT_EQ(allocations_in(job), 0) << c << " on a fresh thread"; }).join();
}

TEST(WarmCall, AllocatesNothing) {
  TILECAST_SKIP_WITHOUT_GPU();
  // An error's message is allocated, so this shows whether the library's allocations are counted.
  const int64_t before = allocations;
  tilecast_device_count(nullptr);
  if (allocations == before) GTEST_SKIP() << "needs a build without sanitizers";

  expect_warm_calls_allocate_nothing<QuantizeJob>(group_case());
  expect_warm_calls_allocate_nothing<DequantizeJob>(group_case());
  expect_warm_calls_allocate_nothing<QuantizeJob>(
      {.scheme = {.current_scaling = true}, .shape = {2, 3, 4, 256}});
}

}  // namespace
}  // namespace tilecast::test
