// Recording a run, and compiling what was recorded ahead of the next.
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

#include "tests/gemm/sample.h"
#include "tests/moe/layer.h"
#include "tests/programs/helpers.h"
#include "tests/runtime/process.h"
#include "tests/support/allocations.h"
#include "tilecast/manifest.h"
#include "tilecast/pack.h"
#include "tilecast/prepare.h"

namespace tilecast::test {
namespace {

using testing::HasSubstr;

const std::string heading = "tilecast-manifest 1\n";
const std::string group_line =
    "quantize recipe=group in=bf16 out=e4m3 width=256 group=128 scales=row-major rows=all\n";

/// Its children compile nothing, unless a test lets them.
class Recording : public ProcessTest {
 protected:
  Recording() {
    environment_["TILECAST_RECORD"] = manifest_;
    environment_["TILECAST_JIT"] = "0";
  }

  /// Of the manifest, for the emulator.
  std::filesystem::path build_pack() const {
    const std::array<tilecast_pack_input, 2> inputs{
        {{TILECAST_PACK_SOURCE, manifest_.c_str()}, {TILECAST_PACK_TARGET, "emulator"}}};
    char* bytes = nullptr;
    size_t size = 0;
    check(tilecast_pack_build(inputs.data(), inputs.size(), 0, nullptr, nullptr, &bytes, &size));
    write_file(root_ / "job.pack", detail::take_emitted(bytes, size));
    return root_ / "job.pack";
  }

  std::filesystem::path manifest_ = root_ / "job.txt";
};

experts::LayerCase small_layer(int64_t tokens) {
  return {
      .formats = {}, .tokens = tokens, .top_k = 2, .experts = 2, .hidden = 16, .intermediate = 16};
}

void launch_example(int64_t rows) {
  const Program program{std::string{int8_example}};
  const auto input = DeviceMatrix::input(whole_numbers(bf16, rows, 32));
  const auto codes = DeviceMatrix::output(TILECAST_DTYPE_UINT8, rows, 32);
  const auto scales = DeviceMatrix::output(fp16, rows, 1);
  try_launch(program, rows, 32, {input.buffer(), codes.buffer(), scales.buffer()});
}

const Scenario varied_calls("varied_calls", [] {
  for (const int32_t rows : {4, 40}) {
    QuantizeJob(group_case(rows)).run();
    products::Job({.rows = {rows}}).run();
    products::Job({.batches = products::Batches::host,
                   .rows = {rows, 1},
                   .variant = {TILECAST_MAIN_LOOP_PORTABLE}})
        .run();
    experts::Layer({.tokens = rows, .gpt_oss = true}).run();
  }
});

/// What version 1 wrote, and every release must read.
const std::string varied_lines =
    heading + group_line +
    "gemm in=bf16 by=bf16 out=bf16 n=80 k=272 rows=all\n"
    "gemm in=bf16 by=bf16 batches=host out=bf16 loop=portable n=80 k=272 batch-count=2 tile-size=8 "
    "rows=all\n"
    "moe hidden=256 intermediate=128 experts=5 top-k=3 weights=128x128 gate=halves in=bf16 "
    "out=bf16 bias=bf16 fc2-bias=bf16 scalars=yes tokens=all\n";

std::string expanded(const std::string& text, const char* target) {
  char* bytes = nullptr;
  check(tilecast_manifest_expand(text.data(), text.size(), target, &bytes));
  const std::string specs = bytes;
  tilecast_bytes_free(bytes);
  return specs;
}

TEST_F(Recording, ManyRanksWriteEachLineOnceForAnyTarget) {
  for (const Outcome& rank : run_together(8, varied_calls)) EXPECT_EQ(rank.status, 0) << rank;
  EXPECT_EQ(read_file(manifest_), varied_lines);
  EXPECT_THAT(expanded(varied_lines, "sm_120"), HasSubstr("target=sm_120"));
}

std::string recorded_by_thread(int64_t most_rows) {
  check(tilecast_manifest_begin_recording());
  EXPECT_EQ(tilecast_manifest_begin_recording(), TILECAST_ERROR_INVALID_ARGUMENT);
  for (const int32_t rows : {4, 40}) QuantizeJob(group_case(rows)).run();
  char* bytes = nullptr;
  check(tilecast_manifest_end_recording(most_rows, &bytes));
  const std::string text = bytes;
  tilecast_bytes_free(bytes);
  return text;
}

TEST(ThreadsRecording, ListsEachCallOnceForTheRowsThatAreAsked) {
  EXPECT_EQ(recorded_by_thread(0), heading + group_line);
  EXPECT_EQ(recorded_by_thread(64),
            heading + group_line.substr(0, group_line.rfind('=')) + "=1..64\n");
  char* bytes = nullptr;
  EXPECT_EQ(tilecast_manifest_end_recording(0, &bytes), TILECAST_ERROR_INVALID_ARGUMENT);
}

const Scenario integer_calls("integer_calls", [] {
  Scheme scheme{.recipe = TILECAST_RECIPE_INT4, .dtype = uint4, .integer_scales = fp16};
  QuantizeJob({.scheme = scheme, .shape = {4, 256}}).run();
  scheme.group_size = 256;
  DequantizeJob({.scheme = scheme, .shape = {4, 256}}).run();
});

TEST_F(Recording, Int4LinesKeepTheirGroupsAndScales) {
  EXPECT_THAT(run(integer_calls), SucceededWith(0, 0));
  const std::string lines = read_file(manifest_);
  for (const std::string& text : {lines, expanded(lines, "sm_90a")}) {
    EXPECT_THAT(text, HasSubstr("in=bf16 out=uint4 width=256 group=128 scale-dtype=fp16"));
    EXPECT_THAT(text, HasSubstr("in=uint4 out=bf16 width=256 group=0 scale-dtype=fp16"));
  }
}

const Scenario layers_of_every_format("layers_of_every_format", [] {
  constexpr Scheme rows{.recipe = TILECAST_RECIPE_PER_ROW};
  constexpr Scheme mx8{.recipe = TILECAST_RECIPE_MXFP8};
  constexpr Scheme mx4{.recipe = TILECAST_RECIPE_MXFP4, .dtype = e2m1};
  constexpr Scheme mx6{.recipe = TILECAST_RECIPE_MXFP6, .dtype = e2m3};
  constexpr Scheme nv{.recipe = TILECAST_RECIPE_NVFP4, .dtype = e2m1, .global_amax = 64};
  constexpr Scheme tensor{.scale = 3};
  for (const experts::Formats& formats :
       std::initializer_list<experts::Formats>{{},
                                               experts::deepseek,
                                               {rows, rows},
                                               {tensor, rows},
                                               {tensor, tensor, TILECAST_MOE_FORMAT_FP8_PER_TENSOR},
                                               {rows, tensor, TILECAST_MOE_FORMAT_FP8_PER_TENSOR},
                                               {mx8, mx8},
                                               {mx4},
                                               {mx6},
                                               {mx4, mx8, TILECAST_MOE_FORMAT_MXFP8},
                                               {nv},
                                               {nv, nv, TILECAST_MOE_FORMAT_NVFP4}}) {
    const int64_t hidden = formats.weights.recipe == TILECAST_RECIPE_BLOCK_128X128 ? 256 : 96;
    experts::Layer({.formats = formats, .hidden = hidden, .gpt_oss = true}).run();
    experts::Layer({.formats = formats,
                    .dtype = formats.activations.dtype == bf16 ? bf16 : fp32,
                    .activation = TILECAST_ACTIVATION_SRELU,
                    .gated = false})
        .run();
    experts::Layer({.formats = formats, .activation = TILECAST_ACTIVATION_SITU}).run();
  }
});

// A layer is recorded as one line only if that line's preset has the call's own kernels.
TEST_F(Recording, TheWordsOfALayerGiveTheKernelsOfItsCall) {
  EXPECT_THAT(run(layers_of_every_format), SucceededWith(0, 0));
  const std::string lines = read_file(manifest_);
  EXPECT_EQ(std::ranges::count(lines, '\n'), 1 + 36) << lines;
  EXPECT_THAT(lines, testing::Not(HasSubstr("rows=all")));
}

const Scenario layers_that_decode("layers_that_decode", [] {
  constexpr Scheme rows{.recipe = TILECAST_RECIPE_PER_ROW};
  constexpr Scheme tensor{.scale = 3};
  constexpr Scheme mx8{.recipe = TILECAST_RECIPE_MXFP8};
  constexpr Scheme nv{.recipe = TILECAST_RECIPE_NVFP4, .dtype = e2m1, .global_amax = 64};
  constexpr auto as_they_are = TILECAST_MOE_FORMAT_UNQUANTIZED;
  std::vector<experts::Formats> all{{rows, experts::unquantized, as_they_are},
                                    {tensor, experts::unquantized, as_they_are},
                                    {experts::deepseek.weights, experts::unquantized, as_they_are},
                                    {mx8, mx8, TILECAST_MOE_FORMAT_MXFP8},
                                    {nv, nv, TILECAST_MOE_FORMAT_NVFP4}};
  for (const Scheme& weights :
       {mx8, nv, Scheme{.recipe = TILECAST_RECIPE_INT4, .dtype = int4, .group_size = 256},
        Scheme{.recipe = TILECAST_RECIPE_INT4,
               .dtype = uint4,
               .group_size = 32,
               .integer_scales = fp16}}) {
    all.insert(all.end(), {{weights, experts::unquantized, as_they_are},
                           {weights, rows, TILECAST_MOE_FORMAT_FP8_PER_ROW},
                           {weights, products::groups_of_128, TILECAST_MOE_FORMAT_FP8_PER_GROUP},
                           {weights, tensor, TILECAST_MOE_FORMAT_FP8_PER_TENSOR}});
  }
  for (experts::Formats formats : all) {
    for (const bool repacked : {false, true}) {
      formats.repacked = repacked;
      experts::Layer({.formats = formats, .experts = 3}).run();
      experts::Layer fast(
          {.formats = formats, .tokens = 40, .experts = 3, .dtype = fp16, .gpt_oss = true});
      fast.config.set_int(TILECAST_CONFIG_FAST_ACCUMULATION, 1);
      fast.run();
    }
  }
});

TEST_F(Recording, SoDoThoseOfALayerWhoseWeightsAreRepacked) {
  EXPECT_THAT(run(layers_that_decode), SucceededWith(0, 0));
  const std::string lines = read_file(manifest_);
  EXPECT_EQ(count_of(lines, "\nmoe "), 21 * 4) << lines;
  EXPECT_EQ(count_of(lines, "\ngemm "), 0) << lines;
  EXPECT_THAT(lines, HasSubstr("weights=int4 weight-group=32 weight-scales=fp16 zero-points=yes "
                               "repacked=yes format=fp8-groups"));
  EXPECT_THAT(lines, HasSubstr("\nrepack in=e4m3 by=uint4 expanded=int4 weight-group=32 "
                               "weight-scales=fp16 rows=all\n"));
}

const Scenario int4_calls("int4_calls", [] {
  using namespace products;
  const Scheme weights{.recipe = TILECAST_RECIPE_INT4, .dtype = int4};
  // The layer repacks its weights in each call.
  const experts::Layer layer({.formats = {weights},
                              .tokens = 3,
                              .top_k = 2,
                              .experts = 2,
                              .hidden = 160,
                              .intermediate = 32});
  check(layer.run());
  EXPECT_TRUE(layer.matches_reference());

  Product product{.inputs = {fp8_rows, integer_weights(uint4, 32, fp16)},
                  .k = 2208,
                  .rows = {3},
                  .repacked = true,
                  .fast_accumulation = true};
  product.schedule = schedule_with(Call(product), {"splits=2"});
  const Job job(product);
  EXPECT_TRUE(job.runs_correctly());
  product.repacked = false;
  repack(job.weights, Job(product).weights);
});

TEST_F(Recording, RepackedWeightsReplayFromAPackWithNoCompiler) {
  environment_.erase("TILECAST_JIT");
  environment_.erase("TILECAST_CACHE_DIR");
  const Outcome recorded = run(int4_calls);
  ASSERT_EQ(recorded.status, 0) << recorded;
  const std::string lines = read_file(manifest_);
  EXPECT_THAT(lines, testing::AllOf(HasSubstr("restores=yes"), HasSubstr("splits=2")));
  write_file(manifest_, edited(lines, "tokens=all", "tokens=3"));
  environment_["TILECAST_PACK"] = build_pack();
  environment_["TILECAST_JIT"] = "0";
  EXPECT_THAT(run(int4_calls), SucceededWith(0, 0));
}

const Scenario forced_layer("forced_layer", [] {
  experts::Layer layer(small_layer(4));
  layer.config.set_int(TILECAST_CONFIG_FC2_SCHEDULE, 22360102);
  EXPECT_EQ(layer.run(), TILECAST_ERROR_UNAVAILABLE);
  EXPECT_THAT(tilecast_last_error(),
              HasSubstr(read_file(std::getenv("TILECAST_RECORD")).substr(heading.size(), 200)));
});

TEST_F(Recording, ALayerThatNoLineDescribesIsListedByItsSteps) {
  EXPECT_THAT(run(forced_layer), SucceededWith(0, 0));
  EXPECT_EQ(read_file(manifest_),
            heading +
                "route from=ids experts=128 rows=all\n"
                "gemm in=bf16 by=bf16 batches=device routed=yes swiglu=yes out=bf16 n=32 k=16 "
                "batch-count=2 tile-size=8,16,32,64,128 rows=all\n"
                "gemm in=bf16 by=bf16 batches=device out=bf16 loop=portable m-side=channels "
                "tokens=8 channels=64 slices=1 stages=2 cluster=1 n=16 k=16 batch-count=2 "
                "tile-size=8,16,32,64,128 rows=all\n"
                "combine in=bf16 out=bf16 width=16 top-k=2 routing-weights=fp32 rows=all\n");
}

const Scenario two_widths("two_widths", [] {
  for (const int64_t width : {256, 384}) {
    EXPECT_EQ(QuantizeJob(group_case(4, width)).run(), TILECAST_ERROR_UNAVAILABLE);
  }
});

TEST_F(Recording, KeepsWhatWasWrittenByHand) {
  write_file(manifest_, group_line + "clear-amax # no end");
  run(two_widths);
  EXPECT_EQ(read_file(manifest_),
            group_line + "clear-amax # no end\n" + edited(group_line, "256", "384"));
}

const Scenario full_disk("full_disk", [] {
  std::signal(SIGXFSZ, SIG_IGN);
  // There is room for the warning, and for half of the second line.
  const rlimit limit{1000 + group_line.size() * 3 / 2, RLIM_INFINITY};
  setrlimit(RLIMIT_FSIZE, &limit);
  for (const int64_t width : {256, 384, 512}) QuantizeJob(group_case(4, width)).run();
});

TEST_F(Recording, AFailureWarnsOnceAndLeavesTheFileWhole) {
  const std::string comment = std::string(999, '#') + '\n';
  write_file(manifest_, comment);
  EXPECT_EQ(count_of(run(full_disk).errors, "TILECAST_RECORD"), 1);
  EXPECT_EQ(read_file(manifest_), comment + group_line);

  write_file(manifest_, "my notes");
  EXPECT_EQ(count_of(run(two_widths).errors, "job.txt:1: "), 1);
  EXPECT_EQ(read_file(manifest_), "my notes");

  environment_.erase("TILECAST_JIT");
  environment_["TILECAST_RECORD"] = root_ / "no" / "folder";
  const Outcome outcome = run();
  EXPECT_THAT(outcome, Compiled());
  EXPECT_THAT(outcome.errors, HasSubstr("No such file"));
}

const Scenario one_batch("one_batch", [] {
  launch_example(3);
  experts::Layer(small_layer(3)).run();
});

const Scenario every_batch("every_batch", [] {
  check(tilecast_manifest_compile_file(std::getenv("TILECAST_RECORD"), device(), 0));
  const int64_t ahead = compiles();
  launch_example(1000);
  const experts::Layer few(small_layer(9));
  check(few.run());
  EXPECT_TRUE(few.matches_reference());

  // Past the second step of routing, and past the counts that are all tried.
  experts::Layer layer(small_layer(20000));
  layer.supply_workspace();
  check(tilecast_set_thread_mode(TILECAST_MODE_PREPARE, nullptr));
  for (int64_t tokens = 1; tokens <= layer.c.tokens; tokens += tokens < 1024 ? 1 : 97) {
    for (Tensor* tensor : {&layer.input.tensor, &layer.ids.tensor, &layer.routing_weights.tensor,
                           &layer.output.tensor}) {
      tilecast_buffer data = tensor->slot(TILECAST_SLOT_DATA);
      data.shape[0] = tokens;
      tensor->set_slot(TILECAST_SLOT_DATA, data);
    }
    check(layer.run());
  }
  const int64_t allocated = allocations();
  check(layer.run());
  EXPECT_EQ(allocations(), allocated);
  EXPECT_EQ(compiles(), ahead);
});

TEST_F(Recording, AfterOneBatchIsCompiledAheadNoOtherCompiles) {
  run(one_batch);
  const std::string recorded = read_file(manifest_);
  EXPECT_THAT(recorded, HasSubstr("program width=32 rows=all\n|"));
  environment_.erase("TILECAST_JIT");
  use_test_device();
  const Outcome outcome = run(every_batch);
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(read_file(manifest_), recorded);
}

const Scenario other_rows("other_rows", [] {
  EXPECT_TRUE(quantizes_exactly(group_case()));
  EXPECT_TRUE(products::Job({.rows = {1}}).runs_correctly());
});

const Scenario tuned_ahead("tuned_ahead", [] {
  const std::string text = "quantize recipe=group width=256 rows=4";
  check(tilecast_manifest_compile(text.data(), text.size(), device(), 1));
  const int64_t ahead = compiles();
  EXPECT_TRUE(quantizes_exactly(group_case()));
  EXPECT_EQ(compiles(), ahead);
});

const Scenario odd_rows("odd_rows", [] {
  Case odd = group_case(3);
  odd.scheme.columnwise = reference::Columnwise::transposed;
  check(QuantizeJob(odd).run());
});

TEST_F(Recording, WithNoCompilerAPackedKernelServesTheRowsThatItIsValidFor) {
  write_file(manifest_,
             "quantize recipe=group width=256 wide=yes columnwise=no,transposed\n"
             "gemm n=80 k=272 rows=100000\n");
  environment_["TILECAST_PACK"] = build_pack();
  environment_["TILECAST_LOG"] = "info";
  const Outcome served = run(other_rows);
  EXPECT_THAT(served, SucceededWith(0, 0));
  EXPECT_EQ(count_of(served.errors, "; taking '"), 2);
  EXPECT_THAT(run(odd_rows), FailedWith(TILECAST_ERROR_UNAVAILABLE, "transposed rows=all"));

  environment_.erase("TILECAST_RECORD");
  environment_["TILECAST_TUNING_FILE"] = root_ / "tuning.txt";
  write_file(root_ / "tuning.txt",
             "tilecast-tuning 1\nemulator | sms=0 rows=4 | quantize recipe=group width=256 "
             "walk-columns=8x16x1x1 threads=96 target=emulator\n");
  EXPECT_THAT(run(tuned_ahead), SucceededWith(0, 0));
  environment_.erase("TILECAST_JIT");
  EXPECT_THAT(run(tuned_ahead), SucceededWith(2, 0)) << "the default and the winner";
}

}  // namespace
}  // namespace tilecast::test
