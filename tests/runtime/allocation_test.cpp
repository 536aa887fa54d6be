#include <thread>

#include "tests/runtime/process.h"
#include "tests/support/allocations.h"

namespace tilecast::test {
namespace {

template <class Job>
int64_t allocations_in(const Job& job) {
  const int64_t before = allocations();
  check(job.run());
  return allocations() - before;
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
  if (!counts_allocations()) GTEST_SKIP() << "needs a build without sanitizers";

  expect_warm_calls_allocate_nothing<QuantizeJob>(group_case());
  expect_warm_calls_allocate_nothing<DequantizeJob>(group_case());
  expect_warm_calls_allocate_nothing<QuantizeJob>(
      {.scheme = {.current_scaling = true}, .shape = {2, 3, 4, 256}});
}

}  // namespace
}  // namespace tilecast::test
