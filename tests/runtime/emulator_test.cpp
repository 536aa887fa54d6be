#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <csignal>

#include "tests/runtime/process.h"

namespace tilecast::test {
namespace {

class Emulator : public ProcessTest {
 protected:
  /// Makes every thread of every kernel start with `statement`.
  void inject(const std::string& statement) {
    const std::string names =
        "using emulator::thread_index, emulator::barrier, emulator::warp_gather, emulator::trap;";
    wrap_compiler("sed -i '/void tilecast_emulator_thread/a " + names + statement + "' \"$1\"");
  }
};

TEST_F(Emulator, ReportsATrap) {
  inject(R"(if (thread_index() == 5) trap("bad address");)");
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_DEVICE, "thread 5 of block 0: bad address"));
}

const Scenario fail_then_succeed("fail_then_succeed", [] {
  const QuantizeJob job(group_case());
  EXPECT_EQ(job.run(), TILECAST_ERROR_DEVICE);
  EXPECT_TRUE(runs_exactly(job));
});

TEST_F(Emulator, WorksAgainAfterATrap) {
  inject(R"(static int calls; barrier(); if (++calls == 7) trap("once");)");
  EXPECT_THAT(run(fail_then_succeed), Compiled());
}

TEST_F(Emulator, ReportsABarrierThatAThreadMisses) {
  inject("if (thread_index() == 3) return; barrier();");
  EXPECT_THAT(run(),
              FailedWith(TILECAST_ERROR_DEVICE, "thread 0 waits at a barrier, but 3 has returned"));
}

TEST_F(Emulator, ReportsAWarpThatDiverges) {
  inject("if (thread_index() == 9) barrier(); else warp_gather(0);");
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_DEVICE,
                                "thread 0 waits for its warp, but 9 waits at a barrier"));
}

TEST_F(Emulator, ReportsWhereEachThreadOfADeadlockWaits) {
  inject(
      "if (thread_index() < 32) emulator::named_barrier(3, 64);"
      "else if (thread_index() < 40) for (;;) emulator::pause();"
      "else return;");
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_DEVICE,
                                "deadlocked in block 0: each of threads 0 to 31 waits at barrier 3 "
                                "for 64 threads, each of threads 32 to 39 polls, each of threads "
                                "40 to"));
}

TEST_F(Emulator, LetsAThreadPollForALaterWarp) {
  inject(
      "static volatile bool set;"
      "if (thread_index() == 32) set = true, emulator::progress();"
      "while (!set) emulator::pause();");
  EXPECT_THAT(run(), Compiled());
}

TEST_F(Emulator, ReportsWarpsThatDisagreeOnANamedBarrier) {
  inject("emulator::named_barrier(1, thread_index() < 32 ? 64 : 32);");
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_DEVICE,
                                "warp 1 of block 0 expects 32 threads at barrier 1, but others "
                                "expect 64"));
}

TEST_F(Emulator, KeepsGatheredValuesUntilTheNextGather) {
  inject(
      "for (unsigned round = 0; round < 3; ++round) {"
      "  const unsigned* all = warp_gather(thread_index() * 3 + round);"
      "  for (unsigned lane = 0; lane < 32; ++lane)"
      R"(    if (all[lane] != (thread_index() / 32 * 32 + lane) * 3 + round) trap("overwritten");)"
      "}");
  EXPECT_THAT(run(), Compiled());
}

TEST_F(Emulator, NamesAMissingCompiler) {
  environment_["TILECAST_HOST_CXX"] = "c++ -O2";
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_UNAVAILABLE, "TILECAST_HOST_CXX is 'c++ -O2'"));
  environment_["TILECAST_HOST_CXX"] = std::nullopt;
  environment_["PATH"] = root_;
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_UNAVAILABLE, "no c++ on PATH"));
}

TEST_F(Emulator, CompilesInTmpdirAndLeavesNothingThere) {
  const std::filesystem::path scratch = root_ / "a 'b' $c; d";
  environment_["TMPDIR"] = scratch;
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_UNAVAILABLE, "TMPDIR"));
  std::filesystem::create_directory(scratch);
  EXPECT_THAT(run(), Compiled());
  EXPECT_TRUE(std::filesystem::is_empty(scratch));
}

const Scenario ignore_children("ignore_children", [] {
  std::signal(SIGCHLD, SIG_IGN);
  EXPECT_TRUE(quantizes_exactly(group_case()));
});

TEST_F(Emulator, CompilesInAProgramThatIgnoresItsChildren) {
  EXPECT_THAT(run(ignore_children), Compiled());
}

const Scenario round_upward("round_upward", [] {
  const QuantizeJob job(group_case(64));
  std::fesetround(FE_UPWARD);
  check(job.run());
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(job.matches_reference());
});

TEST_F(Emulator, IgnoresAndKeepsTheCallersRoundingMode) {
  EXPECT_THAT(run(round_upward), Compiled());
}

const Scenario run_fork_run("run_fork_run", [] {
  const Case large = group_case(512, 2048);
  ASSERT_TRUE(quantizes_exactly(large));
  const pid_t child = fork();
  if (child == 0) _exit(quantizes_exactly(large) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
});

TEST_F(Emulator, RunsALargeGridBeforeAndAfterAFork) { EXPECT_THAT(run(run_fork_run), Compiled()); }

const Scenario name_the_default_device("name_the_default_device", [] {
  const char* name = nullptr;
  check(tilecast_device_get_name(TILECAST_DEVICE_AUTO, &name));
  EXPECT_STREQ(name, "emulator");
});

TEST_F(Emulator, IsChosenInAnyLetterCaseAndNeverSilently) {
  environment_["TILECAST_DEVICE"] = " Emulator\r\n";
  EXPECT_THAT(run(name_the_default_device), SucceededWith(0, 0));
  environment_["TILECAST_DEVICE"] = "cpu";
  EXPECT_THAT(run(name_the_default_device),
              FailedWith(TILECAST_ERROR_INVALID_ARGUMENT, "TILECAST_DEVICE is 'cpu'"));
  environment_["TILECAST_DEVICE"] = std::nullopt;
  EXPECT_THAT(run(name_the_default_device),
              FailedWith(TILECAST_ERROR_UNAVAILABLE, "TILECAST_DEVICE=emulator"));
}

}  // namespace
}  // namespace tilecast::test
