#include "tilecast/tuning.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstdlib>
#include <regex>
#include <thread>

#include "tests/fusions/fused_job.h"
#include "tests/gemm/job.h"
#include "tests/members/grouped_job.h"
#include "tests/moe/layer.h"
#include "tests/packs/pack_files.h"
#include "tests/programs/helpers.h"
#include "tests/runtime/driver.h"
#include "tests/support/allocations.h"
#include "tests/support/refusal.h"
#include "tilecast/manifest.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

// No test may depend on what the user has tuned.
const int isolated = setenv("TILECAST_TUNING_FILE", "/dev/null", 0);

constexpr const char* heading = "tilecast-tuning 1\n";

/// The start of a result's line for device().
std::string card() {
  const char* name = nullptr;
  int64_t sms = 0;
  check(tilecast_device_get_name(device(), &name));
  check(tilecast_device_get_attribute(device(), TILECAST_DEVICE_SM_COUNT, &sms));
  return fmt::format("{} | sms={}", name, sms);
}

/// Tunes for as long as it lives.
struct Tuner {
  explicit Tuner(int64_t schedules) {
    const auto observe = [](const tilecast_tuning_result* result, void* self) {
      auto& tuner = *static_cast<Tuner*>(self);
      tuner.calls.push_back(fmt::format("{}: {}", result->sizes, result->spec));
      tuner.tried += result->schedules;
      tuner.wrong += result->wrong;
      EXPECT_TRUE(refused(tilecast_tuning_end(), {"observer"}));
    };
    check(tilecast_tuning_begin(nullptr, observe, this));
    check(tilecast_tuning_set_option(TILECAST_TUNING_SCHEDULES, schedules));
  }
  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;
  ~Tuner() { EXPECT_EQ(tilecast_tuning_end(), TILECAST_OK); }

  std::vector<std::string> calls;
  int64_t tried = 0;
  int64_t wrong = 0;
};

int64_t few_schedules() { return on_gpu() ? 12 : 2; }

class Tuning : public ProcessTest {
 protected:
  Tuning() { environment_["TILECAST_TUNING_FILE"] = file_; }

  /// Lets the children share the suite's cache and device.
  void use_suite() {
    use_test_device();
    environment_.erase("TILECAST_CACHE_DIR");
  }

  [[nodiscard]] tilecast_status load(const std::string& text) const {
    write_file(file_, text);
    return tilecast_tuning_load(file_.c_str());
  }

  fs::path file_ = root_ / "tuning.txt";
};

MATCHER(Passed, "") { return arg.status == 0; }

/// A product with a `k` of its own, since what a test loads stays in the process.
struct Query : products::Call {
  explicit Query(int64_t k, int32_t rows = 100) : Call({.n = 256, .k = k, .rows = {rows}}) {}

  /// A result whose winner is the second schedule.
  std::string line() {
    use({}, schedules().at(1));
    winner = spec();
    use({});
    return fmt::format("{} rows=128 n=256 k={} | {}", card(), product.k, winner);
  }

  std::string winner;
};

TEST_F(Tuning, ALoadedResultAppliesAtOnceToItsCardAndBucket) {
  Query query(1616);
  const std::string untuned = query.spec();
  const std::vector<int64_t> listed = query.schedules();
  std::string line = query.line();
  const std::string other_bucket = Query(1616, 129).spec();
  check(load(heading + ("Another " + line)));
  EXPECT_EQ(query.spec(), untuned);

  check(load(heading + line));
  EXPECT_EQ(query.spec(), query.winner);
  EXPECT_EQ(query.schedules().front(), listed[1]);
  EXPECT_THAT(query.schedules(), testing::UnorderedElementsAreArray(listed));
  EXPECT_EQ(Query(1616, 65).spec(), query.winner);
  EXPECT_EQ(Query(1616, 129).spec(), other_bucket);
  query.use({TILECAST_MAIN_LOOP_AUTO, TILECAST_ORIENTATION_TOKENS_ON_M});
  EXPECT_THAT(query.spec(), HasSubstr("m-side=tokens"));
  query.use({TILECAST_MAIN_LOOP_AUTO, TILECAST_ORIENTATION_CHANNELS_ON_M});
  EXPECT_THAT(query.spec(), HasSubstr("m-side=channels"));
  query.use({}, listed[0]);
  EXPECT_EQ(query.spec(), untuned);

  check(load(heading + line.insert(line.find("rows="), "use=default ")));
  query.use({});
  EXPECT_EQ(query.spec(), untuned);
}

TEST_F(Tuning, ReadsFilesAsPeopleSaveThemAndPassesOverWhatItCannotRun) {
  Query query(1632);
  std::string line = query.line();
  std::ranges::transform(line, line.begin(), [](char c) { return std::toupper(c); });
  line.replace(line.find("ROWS="), 5, "\tROWS = ");
  check(load("\xEF\xBB\xBF# Mine\r\n\r\n Tilecast-Tuning  1 \r\n  " + line + " # Fast\r\n" + line +
             " novelty=yes\r\n" + card() + " rows=1 | gemm tokens=7\r\n" + heading));
  EXPECT_EQ(query.spec(), query.winner);
}

TEST_F(Tuning, ATunedChoiceAllocatesNothing) {
  if (!counts_allocations()) GTEST_SKIP() << "sanitizers replace operator new";
  Query query(1648);
  check(load(heading + query.line()));
  ASSERT_EQ(query.spec(), query.winner);
  const int64_t before = allocations();
  EXPECT_EQ(query.workspace_size(), 0);
  EXPECT_EQ(allocations(), before);
}

TEST_F(Tuning, RefusesWhatIsNoTuningFileAndLeavesItAlone) {
  for (const auto& [text, cause] : std::map<std::string, const char*>{
           {"quantize width=256\n", "must start with 'tilecast-tuning 1'"},
           {"tilecast-tuning 2\n", "version 2"},
           {std::string("\xFF\xFEt\0i\0", 6), "UTF-16"},
           {heading + std::string(70'000, '\n'), "65536 lines"},
           {heading + std::string(16 << 20, ' '), "16 MiB"}}) {
    EXPECT_TRUE(refused(load(text), {file_.c_str(), cause}, TILECAST_ERROR_FILE));
    EXPECT_TRUE(refused(tilecast_tuning_begin(file_.c_str(), nullptr, nullptr), {cause},
                        TILECAST_ERROR_FILE));
    EXPECT_TRUE(read_file(file_) == text);
  }
  EXPECT_TRUE(refused(tilecast_tuning_load((root_ / "absent").c_str()), {"absent", "No such file"},
                      TILECAST_ERROR_FILE));
  EXPECT_TRUE(refused(tilecast_tuning_begin(root_.c_str(), nullptr, nullptr), {"directory"},
                      TILECAST_ERROR_FILE));
}

TEST_F(Tuning, RefusesBadCalls) {
  EXPECT_TRUE(refused(tilecast_tuning_load(nullptr), {"file is null"}));
  EXPECT_TRUE(refused(tilecast_tuning_end(), {"not tuning"}));
  EXPECT_TRUE(refused(tilecast_tuning_run_manifest("", 0, nullptr, device()), {"not tuning"}));
  check(tilecast_tuning_begin("/dev/null", nullptr, nullptr));
  EXPECT_TRUE(refused(tilecast_tuning_begin("/dev/null", nullptr, nullptr), {"already"}));
  EXPECT_TRUE(refused(tilecast_tuning_set_option(TILECAST_TUNING_SCHEDULES, 0), {"1 to 1024"}));
  EXPECT_TRUE(refused(tilecast_tuning_set_option(tilecast_tuning_option{9}, 1), {"option is 9"}));
  const std::string_view manifest = "quantize width=256\nquantize width=256 in=e2m1";
  const int64_t before = compiles() + disk_hits();
  EXPECT_TRUE(refused(tilecast_tuning_run_manifest(manifest.data(), manifest.size(), "m", device()),
                      {"m:2: "}));
  EXPECT_EQ(compiles() + disk_hits(), before);
  check(tilecast_tuning_end());
}

/// Every later release must read it.
constexpr const char* version_1 =
    "tilecast-tuning 1\n"
    "emulator | sms=0 rows=4 | quantize recipe=group in=bf16 out=e4m3 width=256 group=128 "
    "scales=row-major align=16 walk-rows=1x1x1x1 walk-columns=8x16x1x1 threads=96 target=emulator"
    "  # 9.00 us, the default 12.00 us\n"
    "emulator | sms=0 rows=64 n=80 k=272 batches=2 tile-size=16 main-loop=2 | gemm in=bf16 by=bf16 "
    "batches=host out=bf16 width-unit=8 align=1 loop=portable m-side=channels tokens=8 "
    "channels=128 slices=1 stages=3 cluster=1 target=emulator  # 5.00 us, the default 6.00 us\n";

const Scenario stored("stored", [] {
  EXPECT_TRUE(quantizes_exactly(group_case(3)));
  const products::Call call({.batches = products::Batches::host,
                             .rows = {20, 9},
                             .tile_size = 16,
                             .variant = {TILECAST_MAIN_LOOP_PORTABLE}});
  EXPECT_EQ(call.schedules().front(), 22370103);
});

TEST_F(Tuning, EveryProcessFindsVersion1InTheDataDirectory) {
  environment_.erase("TILECAST_CACHE_DIR");
  environment_["TILECAST_TUNING_FILE"] = "";
  environment_["XDG_DATA_HOME"] = root_;
  environment_["TILECAST_LOG"] = "debug";
  fs::create_directory(root_ / "tilecast");
  write_file(root_ / "tilecast/tuning.txt", version_1);
  const Outcome outcome = run(stored);
  EXPECT_THAT(outcome, Passed());
  EXPECT_THAT(outcome.errors, HasSubstr("threads=96 stream"));

  write_file(root_ / "tilecast/tuning.txt", "something else");
  const Outcome warned = run();
  EXPECT_THAT(warned, Passed());
  EXPECT_EQ(count_of(warned.errors, "must start with"), 1);
}

const Scenario compiled_ahead("compiled_ahead", [] {
  const std::string_view text = group_manifest;
  check(tilecast_manifest_compile(text.data(), text.size(), TILECAST_DEVICE_AUTO, 0));
});

const Scenario packed_here("packed_here", [] {
  const std::string path = std::getenv("MANIFEST");
  write_file(path, group_manifest);
  const std::string pack = build_pack({{TILECAST_PACK_SOURCE, path.c_str()},
                                       {TILECAST_PACK_TARGET, "emulator"},
                                       {TILECAST_PACK_TUNING, nullptr}});
  EXPECT_EQ(count_of(PackParts(pack).index, "\nkernel "), 1);
});

TEST_F(Tuning, AScheduleThatDoesNotCompileIsIgnored) {
  wrap_compiler(R"(! grep -q threads=96 "$1" || exit 1)");
  environment_["TILECAST_LOG"] = "info";
  write_file(file_, version_1);
  const Outcome outcome = run();
  EXPECT_THAT(outcome, Compiled());
  EXPECT_THAT(outcome.errors, HasSubstr("passing over a schedule"));
  EXPECT_THAT(run(compiled_ahead), HitTheDisk());
  environment_["MANIFEST"] = root_ / "manifest";
  const Outcome packed = run(packed_here);
  EXPECT_THAT(packed, SucceededWith(0, 0));
  EXPECT_THAT(packed.errors, HasSubstr("leaving out a tuned schedule"));
}

using TunedPack = PackTest;

TEST_F(TunedPack, HasItsWinnersAndWithNoCompilerOtherResultsAreIgnored) {
  write_file(path_, build(group_manifest, "emulator", version_1));
  environment_["TILECAST_JIT"] = "0";
  environment_["TILECAST_LOG"] = "debug";
  const Outcome packed = run();
  EXPECT_THAT(packed, SucceededWith(0, 0));
  EXPECT_THAT(packed.errors, HasSubstr("threads=96 stream"));

  environment_["TILECAST_TUNING_FILE"] = root_ / "own";
  write_file(root_ / "own", replaced(version_1, "threads=96", "threads=32"));
  EXPECT_THAT(run(), SucceededWith(0, 0));
  environment_["TILECAST_JIT"] = "1";
  EXPECT_THAT(run().errors, HasSubstr("threads=32 stream"));
}

/// Copies its input transposed, and raises an amax that it finds in place.
std::string turning_program() {
  return "!x = tensor<16x96xf32>\n!t = !tile.view<f32, transposed = true>\n"
         "!cell = !tile.view<f32, per = [0, 0]>\n" +
         program_text("%in: !tile.view<f32>, %out: !t, %amax: !cell", 16, 96, R"(
%x = tile.load %in : !tile.view<f32> -> !x
tile.store %x, %out : !x -> !t
%sums = tile.reduce add %x over [1, 24] : !x -> tensor<16x4xf32>
tile.raise %sums, %amax : tensor<16x4xf32> -> !cell)");
}

void run_turning_program() {
  const Matrix x = whole_numbers(TILECAST_DTYPE_FP32, 32, 192);
  const auto input = DeviceMatrix::input(x);
  const auto output = DeviceMatrix::output(TILECAST_DTYPE_FP32, 192, 32);
  const auto amax = DeviceMatrix::output(Matrix::scalar(5000));
  check(try_launch(Program(turning_program()), 32, 192,
                   {input.buffer(), output.buffer(), amax.buffer()}));
  EXPECT_TRUE(output.holds(x.transposed()));
  EXPECT_TRUE(amax.untouched());
}

std::string turning_manifest() {
  return "program width=192 rows=32\n| " +
         std::regex_replace(turning_program(), std::regex("\n(?!$)"), "\n| ");
}

const Scenario turned("turned", run_turning_program);

const Scenario program_tuned("program_tuned", [] {
  const Tuner tuner(8);
  run_turning_program();
  EXPECT_THAT(tuner.calls, ElementsAre(StartsWith("rows=32: program hash=")));
  EXPECT_EQ(tuner.tried, 8);
  EXPECT_EQ(tuner.wrong, 0);
});

const Scenario program_listed("program_listed", [] {
  const Tuner tuner(few_schedules());
  const std::string text = turning_manifest();
  check(tilecast_tuning_run_manifest(text.data(), text.size(), "listed", device()));
  EXPECT_THAT(tuner.calls, ElementsAre(StartsWith("rows=32: program hash=")));
  EXPECT_EQ(tuner.tried, few_schedules());
  EXPECT_EQ(tuner.wrong, 0);
});

TEST_F(Tuning, AUsersProgramIsTunedByACallOrAManifest) {
  use_suite();
  EXPECT_THAT(run(program_tuned), Passed());
  EXPECT_THAT(run(program_listed), Passed());
  // One line, though the second process read it before it had the program.
  EXPECT_EQ(count_of(read_file(file_), "program hash="), 1);
}

TEST_F(TunedPack, HasTheWinnerOfAUsersProgram) {
  const std::string spec =
      Program(turning_program()).emit("width=192 target=emulator", TILECAST_STAGE_SPEC);
  const auto result = [&](const char* threads) {
    return heading + ("emulator | sms=0 rows=32 | " + replaced(spec, "threads=128", threads));
  };
  write_file(path_, build(turning_manifest(), "emulator", result("threads=256")));
  environment_["TILECAST_JIT"] = "0";
  environment_["TILECAST_LOG"] = "debug";
  const Outcome packed = run(turned);
  EXPECT_THAT(packed, SucceededWith(0, 0));
  EXPECT_THAT(packed.errors, HasSubstr("threads=256 stream"));

  // A schedule that does not fit is found only once the program is there.
  environment_["TILECAST_TUNING_FILE"] = root_ / "own";
  write_file(root_ / "own", result("threads=33"));
  EXPECT_THAT(run(turned), SucceededWith(0, 0));
}

const Scenario in_place("in_place", [] {
  Case c = group_case(5);
  c.amax = 0.25F;
  const Fusion fusion{.residual = Residual::over_residual, .norm = TILECAST_NORM_RMS};
  Tuner tuner(few_schedules());
  for (int call = 0; call < 2; ++call) EXPECT_TRUE(runs_exactly(FusedJob(c, fusion)));
  std::jthread([] { EXPECT_TRUE(quantizes_exactly(group_case())); }).join();
  EXPECT_THAT(tuner.calls, ElementsAre(StartsWith("rows=5: quantize")));
  EXPECT_EQ(tuner.tried, few_schedules());
  EXPECT_EQ(tuner.wrong, 0);
});

TEST_F(Tuning, ACallIsTunedOnceAndItsTensorsEndAsAfterOneCall) {
  use_suite();
  ASSERT_THAT(run(in_place), Passed());
  const std::string text = read_file(file_);
  EXPECT_THAT(text, StartsWith(heading + card() + " rows=8"));
  EXPECT_EQ(count_of(text, "\n"), 2);
}

const Scenario skipped_members("skipped_members", [] {
  Case c = group_case();
  c.noop = 1.0F;
  const Partition partition{{2, 0, 3}, {256, 256, 256}, {0, 512, 512}, {7, 256}};
  const GroupedJob skipped(c, {}, partition);
  Tuner tuner(few_schedules());
  check(skipped.quantize());
  EXPECT_TRUE(skipped.untouched());
  c.noop = 0.0F;
  const GroupedJob job(c, {}, partition);
  check(job.quantize());
  EXPECT_TRUE(job.quantized());
  EXPECT_THAT(tuner.calls, ElementsAre(StartsWith("rows=7 batches=3: quantize")));
  EXPECT_EQ(tuner.wrong, 0);
});

TEST_F(Tuning, GroupedTensorsAreTunedAndTheNoOpFlagStillHolds) {
  use_suite();
  EXPECT_THAT(run(skipped_members), Passed());
}

const Scenario batches("batches", [] {
  using namespace products;
  Tuner tuner(few_schedules());
  Product product{.inputs = deepseek,
                  .n = 512,
                  .k = 256,
                  .batches = Batches::device,
                  .rows = {21, 0, 3},
                  .tile_size = 32,
                  .routed_tokens = 20,
                  .scales_follow = true,
                  .epilogue = {.swiglu = TILECAST_GATE_HALVES_GATE_FIRST},
                  .output = groups_of_128};
  EXPECT_TRUE(Job(product).runs_correctly());
  EXPECT_THAT(tuner.calls, ElementsAre(HasSubstr("n=512 k=256 batches=3 tile-size=32")));
  EXPECT_GE(tuner.tried, 2);
  Product numbered = product;
  numbered.k = 128;
  numbered.schedule = Call(product).schedules().front();
  EXPECT_TRUE(Job(numbered).runs_correctly());
  EXPECT_EQ(tuner.calls.size(), 1);
  if (on_gpu()) {
    product.scales_follow = false;
    for (const auto layout : {TILECAST_SCALES_ROW_MAJOR, swizzled_128x4, swizzled_8x4}) {
      product.batches = layout == swizzled_8x4 ? Batches::host : Batches::device;
      product.output = {.recipe = TILECAST_RECIPE_MXFP8, .layout = layout};
      EXPECT_TRUE(Job(product).runs_correctly());
    }
  }
  EXPECT_EQ(tuner.wrong, 0);
});

TEST_F(Tuning, PaddingRowsDoNotCountAndANumberedScheduleIsNotTuned) {
  end_without_fp8_mma();
  use_suite();
  EXPECT_THAT(run(batches), Passed());
}

const Scenario layer("layer", [] {
  Tuner tuner(on_gpu() ? few_schedules() : 1);
  const experts::Layer job({});
  check(job.run());
  EXPECT_TRUE(job.matches_reference());
  EXPECT_THAT(tuner.calls, ElementsAre(HasSubstr("swiglu=yes"), HasSubstr("k=128")));
  EXPECT_EQ(tuner.wrong, 0);
});

TEST_F(Tuning, ALayerTunesBothProducts) {
  end_without_fp8_mma();
  use_suite();
  EXPECT_THAT(run(layer), Passed());
}

const Scenario repacked_lines("repacked_lines", [] {
  const std::string text =
      "moe hidden=160 intermediate=64 experts=3 top-k=2 weights=int4 weight-group=32 "
      "zero-points=yes repacked=yes format=fp8-groups tile-size=128 tokens=64\n";
  Tuner tuner(on_gpu() ? few_schedules() : 1);
  check(tilecast_tuning_run_manifest(text.data(), text.size(), "lines", device()));
  EXPECT_THAT(tuner.calls, ElementsAre(HasSubstr("repacked=yes"), HasSubstr("repacked=yes")));
  EXPECT_EQ(tuner.wrong, 0);
});

// Splits round otherwise, and so do the rows beside an outlier.
const Scenario rounding_schedules("rounding_schedules", [] {
  using namespace products;
  const Product product{.inputs = {fp8_rows, nvfp4_weights},
                        .n = 272,
                        .k = 4096,
                        .rows = {8},
                        .fast_accumulation = true};
  products::Operands operands(product);
  operands.weights.scales.set(0, 0, 0x1p-9F);
  Tuner tuner(on_gpu() ? 4 * few_schedules() : 3);
  EXPECT_TRUE(Job(product, operands).runs_correctly());
  EXPECT_GE(tuner.tried, 3);
  EXPECT_EQ(tuner.wrong, 0);
});

// Trials take copies of the count from which blocks claim their tiles.
const Scenario claiming_layer("claiming_layer", [] {
  Tuner tuner(on_gpu() ? 4 * few_schedules() : 1);
  experts::Layer job(
      {.formats = {.weights = {.recipe = TILECAST_RECIPE_MXFP4, .dtype = e2m1}, .repacked = true},
       .tokens = 4096,
       .top_k = 4,
       .experts = 48});
  job.config.set_int(TILECAST_CONFIG_MOE_TILE_SIZE, 128);
  check(job.run());
  EXPECT_TRUE(job.matches_reference());
  EXPECT_EQ(tuner.wrong, 0);
});

TEST_F(Tuning, RepackedWeightsAreTunedByAManifestOrACall) {
  end_without_fp8_mma();
  use_suite();
  EXPECT_THAT(run(repacked_lines), Passed());
  EXPECT_THAT(run(rounding_schedules), Passed());
  if (on_gpu()) {
    EXPECT_THAT(run(claiming_layer), Passed());
  }
}

const Scenario with_wrong_schedule("with_wrong_schedule", [] {
  const QuantizeJob exact(group_case());
  const FusedJob inexact(group_case(), {.norm = TILECAST_NORM_RMS});
  check(exact.run());
  check(inexact.run());
  write_file(std::getenv("TILECAST_HOST_CXX") + std::string(".spoils"), "");
  Tuner tuner(2);
  EXPECT_TRUE(runs_exactly(exact));
  check(inexact.run());
  EXPECT_EQ(tuner.wrong, 2);
});

TEST_F(Tuning, AScheduleWithAnotherOutputCannotWin) {
  // Kernels that are compiled after the defaults get the wrong range for E4M3.
  wrap_compiler(R"([ ! -e "$0.spoils" ] || sed -i 's/448\.0f/300.0f/g' "$1")");
  const Outcome outcome = run(with_wrong_schedule);
  EXPECT_THAT(outcome, Passed());
  EXPECT_THAT(outcome.errors, HasSubstr("is not the default's"));
  EXPECT_EQ(count_of(read_file(file_), "use=default"), 2);
}

const Scenario own_bucket("own_bucket", [] {
  const std::string file = std::getenv("TILECAST_TUNING_FILE");
  int64_t rows = 1;
  while (!fs::create_directory(file + std::to_string(rows))) rows *= 2;
  const QuantizeJob job(group_case(rows));
  for (int again = 0; again < 4; ++again) {
    Tuner tuner(1);
    check(job.run());
    EXPECT_EQ(count_of(read_file(file), fmt::format("sms=0 rows={} ", rows)), 1);
  }
});

TEST_F(Tuning, ManyProcessesMergeIntoOneFileAndKeepWhatTheyCannotRead) {
  environment_.erase("TILECAST_CACHE_DIR");
  const std::string before = heading + std::string("# Mine\nX | rows=1 | a later operation\n");
  write_file(root_ / "real", before);
  fs::create_symlink("real", file_);
  EXPECT_THAT(run_together(8, own_bucket), testing::Each(Passed()));
  EXPECT_THAT(read_file(root_ / "real"), StartsWith(before));
  EXPECT_EQ(count_of(read_file(root_ / "real"), "sms=0"), 8);
}

TEST_F(Tuning, AWriterThatNeverUnlocksDoesNotStopAnother) {
  write_file(file_, heading + std::string("\n# Mine\n"));
  const int holder = open(file_.c_str(), O_RDONLY | O_CLOEXEC);
  ASSERT_EQ(flock(holder, LOCK_EX), 0);
  EXPECT_EQ(tilecast_tuning_begin(file_.c_str(), nullptr, nullptr), TILECAST_OK);
  EXPECT_EQ(tilecast_tuning_end(), TILECAST_OK);
  close(holder);
  // Merging drops the blank line.
  EXPECT_EQ(read_file(file_), heading + std::string("# Mine\n"));
}

const Scenario captured("captured", [] {
  const SideStream stream;
  const QuantizeJob job(group_case());
  Tuner tuner(2);
  const Graph graph(stream, [&] { check(job.run(stream.get())); });
  EXPECT_THAT(tuner.calls, testing::IsEmpty());
  graph.replay();
  EXPECT_TRUE(job.matches_reference());
  check(job.run(stream.get()));
  EXPECT_EQ(tuner.calls.size(), 1);
});

TEST_F(Tuning, NothingIsTunedDuringACapture) {
  TILECAST_SKIP_WITHOUT_GPU();
  use_suite();
  const Outcome outcome = run(captured);
  EXPECT_THAT(outcome, Passed());
  EXPECT_THAT(outcome.errors, HasSubstr("not tuned while their stream is captured"));
}

}  // namespace
}  // namespace tilecast::test
