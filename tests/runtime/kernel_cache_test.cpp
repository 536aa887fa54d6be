#include <latch>
#include <thread>

#include "tests/runtime/process.h"
#include "tilecast/prepare.h"

namespace tilecast::test {
namespace {

using testing::HasSubstr;

using KernelCache = ProcessTest;

const Scenario racing_threads("racing_threads", [] {
  constexpr int count = 12;
  std::latch ready(count);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([&, i] {
      const QuantizeJob job(group_case(4, int64_t{128} * (1 + i % 3)));
      ready.arrive_and_wait();
      EXPECT_TRUE(runs_exactly(job));
    });
  }
});

TEST_F(KernelCache, RacingThreadsBuildEachKernelOnce) {
  use_test_device();
  EXPECT_THAT(run(racing_threads), SucceededWith(3, 0));
}

const Scenario several_kernels("several_kernels", [] {
  EXPECT_TRUE(quantizes_exactly({.scheme = {.current_scaling = true}, .shape = {300, 4096}}));
});

TEST_F(KernelCache, AnOperationOfSeveralKernelsStoresThemAll) {
  use_test_device();
  const Outcome cold = run(several_kernels);
  ASSERT_EQ(cold.status, 0) << cold;
  EXPECT_GT(cold.compiles, 1);
  EXPECT_THAT(run(several_kernels), SucceededWith(0, cold.compiles));
}

const Scenario prepare_first("prepare_first", [] {
  const QuantizeJob job(group_case());
  tilecast_thread_mode previous = TILECAST_MODE_PREPARE;
  check(tilecast_set_thread_mode(TILECAST_MODE_PREPARE, &previous));
  EXPECT_EQ(previous, TILECAST_MODE_RUN);
  EXPECT_EQ(tilecast_set_thread_mode(tilecast_thread_mode{2}, nullptr),
            TILECAST_ERROR_INVALID_ARGUMENT);
  check(job.run());
  job.output.zero();
  EXPECT_TRUE(job.untouched());
  EXPECT_EQ(compiles(), 1);
  std::jthread([] { EXPECT_TRUE(quantizes_exactly(group_case())); }).join();
  check(tilecast_set_thread_mode(previous, nullptr));
  EXPECT_TRUE(runs_exactly(job));
});

TEST_F(KernelCache, PreparingLoadsAKernelButWritesNothingOnThatThreadAlone) {
  use_test_device();
  EXPECT_THAT(run(prepare_first), Compiled());
}

const Scenario retry("retry", [] {
  const QuantizeJob job(group_case());
  EXPECT_EQ(job.run(), TILECAST_ERROR_COMPILATION);
  EXPECT_THAT(tilecast_last_error(), HasSubstr("out of luck"));
  EXPECT_TRUE(job.untouched());
  EXPECT_TRUE(runs_exactly(job));
});

TEST_F(KernelCache, DoesNotRememberAFailure) {
  wrap_compiler(R"(if mkdir "$0.ran"; then echo out of luck; exit 1; fi)");
  EXPECT_THAT(run(retry), Compiled());
}

TEST_F(KernelCache, RebuildsAnIntactEntryThatDoesNotLoad) {
  wrap_compiler(R"(if mkdir "$0.ran"; then echo for another machine > "$3"; exit; fi)");
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_UNAVAILABLE, "cannot load"));
  EXPECT_THAT(run(), Compiled());
  EXPECT_THAT(run(), HitTheDisk());
}

TEST(RowCounts, OneTo16384NeedAtMostThreeKernels) {
  constexpr int64_t most_rows = 16384;
  const int64_t width = on_gpu() ? 7168 : 128;
  Memory wide(most_rows * width * 2, device());
  const Memory narrow(most_rows * width, device());
  const Memory scales(most_rows * width / 128 * sizeof(float), device());
  wide.fill(0);
  for (const tilecast_recipe recipe :
       {TILECAST_RECIPE_PER_GROUP, TILECAST_RECIPE_PER_ROW, TILECAST_RECIPE_BLOCK_128X128}) {
    const int64_t before = compiles() + disk_hits();
    // The emulator takes a sample, having to do the work before it returns.
    for (int64_t rows = most_rows; rows > 0; rows = on_gpu() ? rows - 1 : rows * 2 / 3) {
      Tensor input = make_tensor();
      Tensor output = make_tensor(recipe);
      input.set_data(wide.data(), bf16, {rows, width});
      output.set_data(narrow.data(), e4m3, {rows, width});
      output.set_planned_slot(TILECAST_SLOT_SCALE_INV, scales.data());
      quantize(input, output);
    }
    EXPECT_LE(compiles() + disk_hits() - before, 3) << name_of(recipe);
  }
}

const Scenario leave_everything_alive("leave_everything_alive", [] {
  // Constructed before the library's state, so destroyed after it would be.
  static struct UsedAtExit {
    std::optional<QuantizeJob> job;
    ~UsedAtExit() {
      if (job && !on_gpu() && job->run() != TILECAST_OK) std::abort();
    }
  } late;
  static const auto* const leaked = new QuantizeJob(group_case());
  check(leaked->run());
  check(late.job.emplace(group_case()).run());
});

using Exit = ProcessTest;

TEST_F(Exit, IsSilentWithLiveHandlesAndWork) {
  use_test_device();
  const Outcome outcome = run(leave_everything_alive);
  EXPECT_THAT(outcome, Compiled());
  EXPECT_EQ(outcome.errors, "");
}

using Log = ProcessTest;

TEST_F(Log, InfoShowsCompilesAndHitsWithTheirSpecs) {
  environment_["TILECAST_LOG"] = " Info\r";
  EXPECT_THAT(run().errors, testing::MatchesRegex(
                                "tilecast .info. compiled in [^\n]* ms[^\n]*: quantize [^\n]*\n"));
  EXPECT_THAT(run().errors, testing::MatchesRegex(
                                "tilecast .info. loaded from the disk [^\n]*: quantize [^\n]*\n"));
}

TEST_F(Log, DebugShowsEachLaunch) {
  environment_["TILECAST_LOG"] = "DEBUG";
  const Outcome outcome = run(racing_threads);
  EXPECT_EQ(count_of(outcome.errors, "tilecast [debug] launch rows=4 "), 12) << outcome;
}

TEST_F(Log, OffHidesWarnings) {
  write_file(cache_, "");
  environment_["TILECAST_LOG"] = "off";
  const Outcome outcome = run();
  EXPECT_THAT(outcome, Compiled());
  EXPECT_EQ(outcome.errors, "");
}

TEST_F(Log, AnUnknownLevelListsTheKnownOnes) {
  environment_["TILECAST_LOG"] = "loud";
  const Outcome outcome = run();
  EXPECT_THAT(outcome, Compiled());
  EXPECT_EQ(outcome.errors,
            "tilecast [warn] TILECAST_LOG is 'loud', but must be one of off, warn, info, debug\n");
}

}  // namespace
}  // namespace tilecast::test
