// Dense GEMMs whose blocks divide k among them.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <array>

#include "tests/gemm/sample.h"
#include "tests/support/refusal.h"

namespace tilecast::test::products::splitting {
namespace {

Product few_tiles(const Inputs& inputs, int32_t rows, bool repacked = false) {
  return {.inputs = inputs, .k = 2208, .rows = {rows}, .repacked = repacked};
}

Product with_swiglu(Product product, const Scheme& output) {
  product.n = 288;
  product.epilogue = {.bias = fp32, .swiglu = TILECAST_GATE_HALVES_GATE_FIRST};
  product.output = output;
  return product;
}

using GemmSplits = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(
    , GemmSplits,
    in_turn({
        {"Bf16", few_tiles(both_bf16, 70)},
        {"DeepSeek", with_swiglu(few_tiles(deepseek, 9), groups_of_128)},
        {"RepackedInt4", few_tiles({{bf16}, integer_weights(int4, 128)}, 5, true)},
        {"Nvfp4", few_tiles(bf16_by_nvfp4, 5)},
        // The emulator has no time for the rest.
        {"Fp16", with_swiglu(few_tiles(both_fp16, 17), {.dtype = fp16})},
        {"Fp8PerRow", few_tiles(fp8_per_row, 130)},
        {"Mxfp8", few_tiles(both_mxfp8, 33)},
        {"RepackedMxfp4ByGroups", with_swiglu(few_tiles({fp8_groups, mxfp4_weights}, 70, true),
                                              {.recipe = TILECAST_RECIPE_MXFP4, .dtype = e2m1})},
        {"RepackedNvfp4ByRows", few_tiles({fp8_rows, nvfp4_weights}, 17, true)},
        {"RepackedFp8ByFp16", few_tiles({{fp16}, {e4m3, Scaled::row}}, 9, true)},
    }),
    by_name);

void expect_correct_and_repeatable(Product product) {
  // All but the first have fewer stages of k than 8 splits, and the last has only one.
  for (const int64_t k : {2208, 416, 32}) {
    product.k = k;
    product.exact = true;
    ASSERT_TRUE(Job(product).runs_correctly());
    product.exact = false;
    const Job job(product);
    ASSERT_TRUE(job.runs_correctly());
    const Matrix first = job.read_output().data;
    for (int round = 0; round < (on_gpu() ? 5 : 1); ++round) {
      job.blank_output();
      check(job.run());
      EXPECT_TRUE(job.explained(same_codes(job.read_output().data, first)));
    }
  }
}

TEST_P(GemmSplits, MatchTheReferenceAndGiveTheSameBytesAgain) {
  auto [name, product, turn] = GetParam();
  const bool all = has_time_for_more_kernels();
  if (!has_hopper_loop()) GTEST_SKIP() << "needs the Hopper loop";
  if (!all && turn >= 4) GTEST_SKIP() << "needs a GPU";
  for (const auto side : {TILECAST_ORIENTATION_TOKENS_ON_M, TILECAST_ORIENTATION_CHANNELS_ON_M}) {
    const bool on_tokens = side == TILECAST_ORIENTATION_TOKENS_ON_M;
    if (on_tokens ? product.has_one_orientation() || (!all && turn != 0) : !all && turn == 0)
      continue;
    constexpr std::array counts{2, 4, 8};
    for (const int count : counts) {
      if (!all && count != counts.at(turn)) continue;
      product.variant = {TILECAST_MAIN_LOOP_HOPPER, side};
      product.schedule = schedule_with(Call(product), {fmt::format("splits={}", count)});
      expect_correct_and_repeatable(product);
    }
  }
}

int64_t listed_splits(const Product& product) {
  return std::ranges::count_if(Call(product).schedules(),
                               [](int64_t number) { return number >= splits_digit; });
}

TEST(GemmSplitSchedules, AreListedOnlyWhereTilesAreFewAndKIsLong) {
  if (!has_hopper_loop()) GTEST_SKIP() << "needs the Hopper loop";
  const Product decode{.n = 1024, .k = 14336, .rows = {4}};
  EXPECT_THAT(Call(decode).spec(), testing::HasSubstr("splits="));
  EXPECT_GT(listed_splits(decode), 0);
  EXPECT_EQ(listed_splits({.n = 8192, .k = 14336, .rows = {8192}}), 0);
  EXPECT_EQ(listed_splits({.n = 1024, .k = 64, .rows = {4}}), 0);
  EXPECT_EQ(listed_splits({.k = 14336, .batches = Batches::host, .rows = {4}}), 0);
  EXPECT_EQ(listed_splits({.k = 14336, .variant = {TILECAST_MAIN_LOOP_PORTABLE}}), 0);
}

TEST(GemmSplitSchedules, AreRefusedWhereTheyCannotRun) {
  if (!has_hopper_loop()) GTEST_SKIP() << "needs the Hopper loop";
  const auto query = [](const Product& product) {
    const Call call(product);
    size_t bytes = 0;
    return tilecast_gemm_workspace_size(call.activations.handle(), call.weights.handle(),
                                        call.output.handle(), nullptr, call.config.handle(),
                                        &bytes);
  };
  const int64_t eight = schedule_with(Call(few_tiles(both_bf16, 4)), {"tokens=8", "splits=8"});
  EXPECT_TRUE(refused(query({.batches = Batches::device, .schedule = eight}), {"only a dense"}));
  EXPECT_TRUE(refused(query({.schedule = eight + 3 * splits_digit}), {"no schedule's number"}));
  Product huge{.n = 1 << 12, .rows = {1 << 26}, .schedule = eight % splits_digit};
  EXPECT_EQ(query(huge), TILECAST_OK);
  huge.schedule = eight;
  EXPECT_TRUE(refused(query(huge), {"tiles", "limit"}, TILECAST_ERROR_UNSUPPORTED));
}

}  // namespace
}  // namespace tilecast::test::products::splitting
