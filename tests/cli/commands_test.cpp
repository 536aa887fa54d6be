// The command line itself, and `info`, `emit`, `bench` and `demo`.
#include "tests/cli/command.h"
#include "tilecast/tilecast.hpp"

namespace tilecast::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

using Cli = CommandTest;

const Conditions without_gpu{
    .environment = {{"CUDA_VISIBLE_DEVICES", ""}, {"TILECAST_DEVICE", ""}}};

bool has_nvrtc() {
  int64_t version = 0;
  check(tilecast_device_get_attribute(TILECAST_DEVICE_EMULATOR, TILECAST_DEVICE_NVRTC_VERSION,
                                      &version));
  return version != 0;
}

TEST_F(Cli, HelpHasExamplesAndTheVersionIsTheLibrarys) {
  EXPECT_THAT(run({"--help"}).output, HasSubstr("tilecast demo"));
  EXPECT_THAT(run({"--help"}).output, Not(HasSubstr("internal")));
  for (const std::string command : {"emit", "bench", "cache", "quantize"}) {
    const Outcome outcome = run({command, "--help"});
    EXPECT_TRUE(succeeded(outcome));
    EXPECT_THAT(outcome.output, HasSubstr("Examples:\n  tilecast " + command));
  }
  EXPECT_EQ(run({"--version"}).output, "tilecast " + std::string(tilecast_version()) + "\n");
}

TEST_F(Cli, AWrongCommandLineIsExplainedWithStatusTwo) {
  const std::vector<std::pair<std::vector<std::string>, std::string>> cases{
      {{}, "Usage"},
      {{"quantise"}, "quantise"},
      {{"emit"}, "SPEC"},
      {{"emit", "quantize", "--stage", "sass"}, "cubin"},
      {{"bench", "--rows", "0"}, "'0' is not a whole number"},
      {{"bench", "--widths", "12k"}, "'12k' is not a whole number"},
      {{"bench", "--rows", "99999999999999999999"}, "is not a whole number"},
      {{"bench", "--widths", "7,168"}, "write 7168 for one number, or '7, 168'"},
      {{"bench", "--rows", "128,16,384"}, "write 16384 for one number"},
      {{"bench", "--rows", "4,096"}, "write 4096 for one number\n"},
      {{"bench", "--rows", "4,,8"}, "'' is not a whole number"},
      {{"bench", "--dtype", "int8"}, "bf16"},
      {{"quantize", "in", "out"}, "--format"},
      {{"quantize", "in", "out", "--format", "fp8"}, "fp8-block"},
      {{"quantize", "in", "out", "--format", "fp8-row", "--group-size", "64"}, "has no groups"},
  };
  for (const auto& [arguments, cause] : cases) {
    const Outcome outcome = run(arguments);
    EXPECT_TRUE(failed(outcome, 2, cause));
    EXPECT_THAT(outcome.output, IsEmpty());
  }
}

TEST_F(Cli, InfoSaysWhereKernelsRun) {
  for (const char* setting : {"", "auto", "Emulator"}) {
    Conditions conditions = without_gpu;
    conditions.environment["TILECAST_DEVICE"] = setting;
    const Outcome outcome = run({"info"}, conditions);
    EXPECT_TRUE(succeeded(outcome));
    EXPECT_THAT(outcome.output, ContainsRegex("GPU +none found\nRuns on +the emulator"));
  }
  EXPECT_TRUE(failed(run({"info"}, {.environment = {{"TILECAST_DEVICE", "tpu"}}}), 1, "'tpu'"));
}

TEST_F(Cli, EmitJoinsItsWordsAndGivesEachStage) {
  const std::string spec = "quantize recipe=group width=7168 target=sm_89";
  const std::map<std::string, tilecast_stage> stages{{"SPEC", TILECAST_STAGE_SPEC},
                                                     {"Tile", TILECAST_STAGE_TILE_IR},
                                                     {"thread", TILECAST_STAGE_THREAD_IR},
                                                     {"cuda", TILECAST_STAGE_CUDA}};
  for (const auto& [name, stage] : stages) {
    const Outcome outcome =
        run({"emit", "quantize", "Recipe=GROUP width=7168", "--stage", name, "--target", "SM_89"});
    EXPECT_TRUE(succeeded(outcome));
    EXPECT_THAT(outcome.output, testing::StartsWith(emit(spec, stage))) << name;
  }
}

TEST_F(Cli, EmitTakesAProgram) {
  const std::string text = R"(!v = !tile.view<i32>
func.func @rows(%out: !v) attributes {tile.domain = #tile.domain<tile = [2, 64]>} {
  %row = tile.index rows : tensor<2x64xi32>
  tile.store %row, %out : tensor<2x64xi32> -> !v
  return
})";
  write("good", text);
  write("bad", text + "\n  >");
  EXPECT_EQ(run({"emit", "--program", "good", "width=96", "--target", "sm_89"}).output,
            Program(text).emit("width=96 target=sm_89", TILECAST_STAGE_CUDA));
  EXPECT_TRUE(failed(run({"emit", "--program", "bad", "width=96"}), 1, "line 7, column 3"));
  EXPECT_TRUE(failed(run({"emit", "--program", "absent", "width=96"}), 1, "No such file"));
}

TEST_F(Cli, EmitCompilesWithNoGpu) {
  if (!has_nvrtc()) GTEST_SKIP() << "needs NVRTC";
  EXPECT_THAT(run({"emit", "amax width=256", "--stage", "ptx"}, without_gpu).output,
              HasSubstr(".target sm_90a"));
  EXPECT_TRUE(succeeded(run({"emit", "amax width=256", "--stage", "cubin", "-o", "k"})));
  EXPECT_THAT(read("k"), testing::StartsWith("\177ELF"));
}

TEST_F(Cli, EmitReportsFailuresAndKeepsAnOldFile) {
  write("kernel", "old");
  EXPECT_TRUE(failed(run({"emit", "quantize width=8 colour=red", "-o", "kernel"}), 1, "colour"));
  EXPECT_EQ(read("kernel"), "old");
  EXPECT_TRUE(failed(run({"emit", "quantize width=8", "-o", "absent/k"}), 1, "No such file"));
  EXPECT_TRUE(failed(run({"emit", "amax width=8", "--target", "sm_89 in=fp32"}), 1, "one name"));
}

TEST_F(Cli, BenchTimesEachJobBesideACopy) {
  const Outcome outcome = run(
      {"bench", "--formats", "FP8-ROW", "--rows", "64,130", "--widths", "4096", "--dtype", "fp16"});
  ASSERT_TRUE(succeeded(outcome));
  for (const std::string job : {"device copy", "fp8-row"}) {
    EXPECT_THAT(outcome.output, ContainsRegex(job + " +[|] +64 [|] +4096 [|] +[0-9.]+ [|]"));
    EXPECT_THAT(outcome.output, ContainsRegex(job + " +[|] +130 [|]"));
  }
  EXPECT_THAT(outcome.output, ContainsRegex("From disk cache.*fp8-row +[|] +1 [|] +[0-9.]+ [|]"));
}

TEST_F(Cli, BenchChecksBlockFormatsAndLeavesOutFp4AtOddWidths) {
  const Outcome outcome = run({"bench", "--formats", "mxfp8,mxfp6,mxfp4,nvfp4,int4", "--zero-point",
                               "--group-size", "row", "--rows", "40", "--widths", "33, 256"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.output, ContainsRegex("mxfp8 +[|] +40 [|] +33 [|]"));
  EXPECT_THAT(outcome.output, ContainsRegex("mxfp6 +[|] +40 [|] +33 [|]"));
  for (const std::string job : {"mxfp4", "nvfp4", "int4"}) {
    EXPECT_THAT(outcome.output, ContainsRegex(job + " +[|] +40 [|] +256 [|]"));
    EXPECT_THAT(outcome.output, Not(ContainsRegex(job + " +[|] +40 [|] +33 [|]")));
    EXPECT_THAT(outcome.errors, HasSubstr(job + " needs an even width, and is left out at 33"));
  }
}

TEST_F(Cli, BenchRefusesASizeThatWouldExhaustMemory) {
  EXPECT_TRUE(failed(run({"bench", "--rows", "9223372036854775807"}), 1, "over the limit"));
}

TEST_F(Cli, CacheShowsAndClearsOnlyItsOwnFiles) {
  const Conditions here{
      .environment = {{"TILECAST_CACHE_DIR", folder}, {"TILECAST_CACHE_LIMIT", ""}}};
  write(std::string(32, 'a') + ".kernel", std::string(1000, 'x'));
  write(std::string(32, '1') + ".kernel", std::string(500, 'x'));
  write("my.kernel", "mine");
  EXPECT_EQ(
      run({"cache", "info"}, here).output,
      "Directory " + folder.string() + "\nKernels   2\nSize      1.5 kB\nLimit     1.00 GB\n");
  EXPECT_THAT(run({"Cache", "CLEAR"}, here).output, HasSubstr("Removed 2 kernels from"));
  EXPECT_THAT(files(), testing::ElementsAre("my.kernel"));

  const Conditions missing{.environment = {{"TILECAST_CACHE_DIR", folder / "missing"}}};
  EXPECT_THAT(run({"cache", "clear"}, missing).output, HasSubstr("Removed 0 kernels"));
  EXPECT_THAT(files(), testing::SizeIs(1));
  const Conditions a_file{.environment = {{"TILECAST_CACHE_DIR", folder / "my.kernel"}}};
  EXPECT_TRUE(failed(run({"cache", "clear"}, a_file), 1, "my.kernel: Not a directory"));
  const Conditions nowhere{
      .environment = {{"TILECAST_CACHE_DIR", ""}, {"XDG_CACHE_HOME", ""}, {"HOME", ""}}};
  EXPECT_TRUE(failed(run({"cache", "info"}, nowhere), 1, "set TILECAST_CACHE_DIR"));
  EXPECT_TRUE(failed(run({"cache"}), 2, "subcommand"));
}

TEST_F(Cli, TheCachesLimitIsReadAsPeopleWriteIt) {
  const auto info = [&](const std::string& limit) {
    return run({"cache", "info"},
               {.environment = {{"TILECAST_CACHE_DIR", folder}, {"TILECAST_CACHE_LIMIT", limit}}});
  };
  const std::map<std::string, std::string> sizes{
      {"0", "0 bytes"},     {"900", "900 bytes"},   {"900 B", "900 bytes"}, {"64KiB", "65.5 kB"},
      {"500m", "500.0 MB"}, {" 2 gb\r", "2.00 GB"}, {"1.5Gi", "1.61 GB"},   {"1T", "1000.00 GB"},
      {"None", "none"},     {"1e30", "none"},
  };
  for (const auto& [limit, shown] : sizes) {
    EXPECT_THAT(info(limit).output, HasSubstr("Limit     " + shown + "\n")) << limit;
  }
  for (const std::string limit : {"-1", "1,5g", "10 000", "5gg", "5ib", "g", "nan", "lots"}) {
    EXPECT_TRUE(failed(info(limit), 1, "TILECAST_CACHE_LIMIT is '" + limit + "', but must be"));
  }
}

TEST_F(Cli, TuneStoresAResultForEachBucketOfEachLine) {
  write("job",
        "quantize recipe=group width=256 rows=3..6\n"
        "gemm bias=fp32 batches=host n=80 k=272 batch-count=2 tile-size=8 rows=16\n"
        "moe hidden=256 intermediate=128 experts=5 top-k=3 weights=128x128 tokens=11\n"
        "gemm in=fp16\n");
  const Outcome outcome = run({"tune", "job", "--schedules", "1", "-o", "new/results"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.output, ContainsRegex("rows=4: quantize.*rows=6: quantize.*Tuned 5 on"));
  EXPECT_THAT(outcome.errors, HasSubstr("job:4: not tuned: a GEMM needs its n and k"));
  EXPECT_THAT(read("new/results"),
              ContainsRegex("rows=4 .*rows=8 .*rows=16 n=80 k=272 batches=2 tile-size=8 "
                            "[^\n]*bias=fp32.*batches=5.*swiglu=yes"));
  EXPECT_TRUE(failed(run({"tune", "gemm", "n=64"}), 1, "give both n and k"));
  EXPECT_TRUE(failed(run({"tune", "absent"}), 1, "cannot read absent"));
}

TEST_F(Cli, DemoWorksWithNoGpuAndLeavesNothingBehind) {
  Conditions conditions = without_gpu;
  conditions.environment["TILECAST_CACHE_DIR"] = folder / "cache";
  conditions.environment["TMPDIR"] = folder;
  const Outcome outcome = run({"demo"}, conditions);
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.errors, HasSubstr("no GPU was found"));
  EXPECT_THAT(outcome.output, HasSubstr("sm_90a"));
  EXPECT_THAT(outcome.output, ContainsRegex("runs on the emulator.*fp8-block .* 2[.][0-9]+% [|]"));
  EXPECT_THAT(outcome.output, ContainsRegex("runs on the emulator.*mxfp6 .* 2[.][0-9]+% [|]"));
  EXPECT_THAT(outcome.output, ContainsRegex("runs on the emulator.*mxfp4 .* 11[.][0-9]+% [|]"));
  EXPECT_THAT(files(), IsEmpty());
}

}  // namespace
}  // namespace tilecast::test
