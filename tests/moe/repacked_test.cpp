// Layers whose weights are repacked, before the call or by it.
#include <algorithm>
#include <array>

#include "tests/gemm/sample.h"
#include "tests/moe/layer.h"
#include "tests/support/allocations.h"
#include "tests/support/refusal.h"

namespace tilecast::test::experts::repacked {
namespace {

using products::groups_of_128;
using products::has_time_for_more_kernels;

constexpr Scheme rows{.recipe = TILECAST_RECIPE_PER_ROW};
constexpr Scheme mx4{.recipe = TILECAST_RECIPE_MXFP4, .dtype = e2m1};
constexpr Scheme nv4{.recipe = TILECAST_RECIPE_NVFP4, .dtype = e2m1, .global_amax = 64};
constexpr Scheme signed4{.recipe = TILECAST_RECIPE_INT4, .dtype = int4};
constexpr Scheme unsigned4{
    .recipe = TILECAST_RECIPE_INT4, .dtype = uint4, .group_size = 32, .integer_scales = fp16};

constexpr auto automatic = TILECAST_MOE_FORMAT_AUTO;
constexpr auto by_row = TILECAST_MOE_FORMAT_FP8_PER_ROW;
constexpr auto by_group = TILECAST_MOE_FORMAT_FP8_PER_GROUP;
constexpr auto weight_only = TILECAST_MOE_FORMAT_UNQUANTIZED;

/// In a workspace of just the size that is asked for.
Matrix checked_output(Layer& layer) {
  const Held& workspace = layer.supply_workspace();
  EXPECT_EQ(layer.run(), TILECAST_OK) << tilecast_last_error();
  EXPECT_TRUE(workspace.memory.holds(workspace.memory.read()));
  EXPECT_TRUE(layer.matches_reference());
  return layer.output.memory.read();
}

void expect_same_in_both_orders(LayerCase description) {
  Layer standard(description);
  description.formats.repacked = true;
  Layer repacked(description);
  EXPECT_TRUE(same_codes(checked_output(repacked), checked_output(standard)));
}

TEST(MoeRepacked, W4a8GivesTheSameBytesInBothOrders) {
  expect_same_in_both_orders({.formats = {unsigned4, groups_of_128, by_group}});
}

TEST(MoeRepacked, LargeTilesQuantizeTheirGroupsInAnotherKernel) {
  Layer layer(
      {.formats = {mx4, groups_of_128, by_group, true}, .tokens = 40, .top_k = 2, .experts = 2});
  checked_output(layer);
}

TEST(MoeRepacked, AnFp16InputGoesWithWeightOnlyFp8) {
  expect_same_in_both_orders({.formats = {rows, unquantized, weight_only}, .dtype = fp16});
}

TEST(MoeRepacked, EachGemmFollowsItsOwnWeights) {
  Layer layer({.formats = {mx4, rows, automatic, true},
               .fc2_formats = Formats{signed4, unquantized, automatic, false}});
  checked_output(layer);
}

using MoeRepackedSweep = testing::TestWithParam<Scheme>;
INSTANTIATE_TEST_SUITE_P(, MoeRepackedSweep,
                         testing::Values(mx4, nv4, signed4,
                                         Scheme{.recipe = TILECAST_RECIPE_MXFP8}),
                         [](const auto& each) { return std::string(name_of(each.param.recipe)); });

TEST_P(MoeRepackedSweep, MatchesTheReferenceInEachFormat) {
  if (!has_time_for_more_kernels()) GTEST_SKIP() << "needs a GPU";
  const Scheme& weights = GetParam();
  expect_same_in_both_orders({.formats = {weights, rows, by_row},
                              .hidden = 320,
                              .intermediate = 96,
                              .gate_layout = TILECAST_GATE_INTERLEAVED_GATE_FIRST,
                              .gpt_oss = true});
  expect_same_in_both_orders({.formats = {weights, groups_of_128, by_group}, .tokens = 30});
  Layer halves({.formats = {weights, unquantized, automatic, true}, .dtype = fp16});
  checked_output(halves);
}

TEST(MoeRepacked, BlocksClaimTilesOfAnyRowsInCallAfterCall) {
  if (!has_hopper_loop()) GTEST_SKIP() << "needs the Hopper loop";
  // Several times the blocks that the device runs at once.
  const int64_t count = on_gpu() ? 500 : 10;
  Random random(1);
  std::vector<int64_t> ids;
  for (int64_t expert = 0; expert < count; ++expert) {
    const int64_t own = expert < 7 ? std::array{1, 32, 0, 33, 64, 65, 129}.at(expert)
                                   : random.between(1, on_gpu() ? 128 : 8);
    ids.insert(ids.end(), own, expert);
  }
  Layer layer({.formats = {mx4, rows, automatic, true},
               .tokens = std::ssize(ids),
               .top_k = 1,
               .experts = count,
               .hidden = 160,
               .intermediate = 64});
  // The Hopper loop, with tiles of 128 x 128 and 4 stages.
  constexpr int64_t schedule = 12770104;
  layer.config.set_int(TILECAST_CONFIG_MOE_TILE_SIZE, 128)
      .set_int(TILECAST_CONFIG_GEMM_SCHEDULE, schedule)
      .set_int(TILECAST_CONFIG_FC2_SCHEDULE, schedule);
  layer.set_ids(ids);
  const Matrix first = checked_output(layer);
  layer.output.tensor.zero();
  check(layer.run());
  EXPECT_TRUE(layer.output.memory.holds(first));

  // Fewer tiles than blocks, and then none.
  std::ranges::fill(ids, -1);
  for (const int64_t id : {2, -1}) {
    ids[5] = id;
    layer.set_ids(ids);
    checked_output(layer);
  }
}

TEST(MoeRepacked, NeedsNoWorkspaceForItsWeights) {
  const auto bytes_of = [](bool is_repacked) {
    Layer layer({.formats = {signed4, unquantized, automatic, is_repacked}});
    return layer.supply_workspace().memory.buffer().bytes();
  };
  EXPECT_GE(bytes_of(false), bytes_of(true) + 5 * 256 * 256 / 2);
}

TEST(MoeRepacked, RefusesAFormatThatItsOrderIsNotFor) {
  for (const auto& [formats, wanted] :
       {std::pair{Formats{mx4, rows, weight_only, true}, "repacked for FP8"},
        {{mx4, rows, TILECAST_MOE_FORMAT_MXFP8, true}, "repacked for FP8"},
        {{signed4, unquantized, by_group, true}, "repacked for BF16 or FP16"}}) {
    Layer layer({.formats = formats});
    EXPECT_TRUE(refused(layer.run(), {"config.moe_format is", "fc1_weights", wanted}));
    EXPECT_TRUE(layer.output.memory.untouched());
    EXPECT_THROW(layer.supply_workspace(), Error);
  }
}

TEST(MoeRepacked, TheOutputMayNotOverlapZeroPoints) {
  Layer layer({.formats = {unsigned4}});
  layer.output.tensor.set_data(layer.fc2_weights.slot(TILECAST_SLOT_ZERO_POINT).data, bf16,
                               {11, 256});
  EXPECT_TRUE(refused(layer.run(), {"overlaps output.data"}));
}

TEST(MoeRepacked, AWarmCallAllocatesNothing) {
  TILECAST_SKIP_WITHOUT_GPU();
  if (!counts_allocations()) GTEST_SKIP() << "needs a build without sanitizers";
  for (const bool is_repacked : {false, true}) {
    const Layer layer({.formats = {unsigned4, groups_of_128, by_group, is_repacked}});
    check(layer.run());
    const int64_t before = allocations();
    check(layer.run());
    EXPECT_EQ(allocations(), before);
  }
}

}  // namespace
}  // namespace tilecast::test::experts::repacked
