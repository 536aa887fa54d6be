// Recipes, dtypes, layouts and directions that cannot go together are refused by name.
#include "tests/support/edits.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

using enum Columnwise;

Case small_case(const Scheme& scheme) { return {.scheme = scheme, .shape = {32, 64}}; }

Scheme both(const Scheme& scheme) { return with(scheme, &Scheme::columnwise, transposed); }

Scheme with_hadamard(const Scheme& scheme) { return with(both(scheme), &Scheme::hadamard, true); }

void expect_both_operations_refused(const Case& c, Words words) {
  EXPECT_TRUE(refuses(QuantizeJob(c), words));
  EXPECT_TRUE(refuses(DequantizeJob(c), words));
}

TEST(Combination, ADtypeThatTheRecipeLacks) {
  expect_both_operations_refused(small_case(with(mxfp8, &Scheme::dtype, e2m1)), {"MXFP8", "E2M1"});
  expect_both_operations_refused(small_case(with(mxfp4, &Scheme::dtype, e4m3)), {"MXFP4", "E4M3"});
  expect_both_operations_refused(small_case(with(nvfp4, &Scheme::dtype, e5m2)), {"NVFP4", "E5M2"});
  for (const Scheme& scheme : float_scaled_recipes) {
    expect_both_operations_refused(small_case(with(scheme, &Scheme::dtype, e2m1)), {"E2M1"});
  }
}

TEST(Combination, ALayoutThatTheRecipeLacks) {
  expect_both_operations_refused(
      small_case(with(nvfp4, &Scheme::layout, TILECAST_SCALES_PACKED_UE8M0)), {"packed", "NVFP4"});
  for (const Scheme& scheme : {per_group, per_row, blocks_1x128, blocks_128x128}) {
    for (const auto layout : {TILECAST_SCALES_SWIZZLED_128X4, TILECAST_SCALES_SWIZZLED_8X4}) {
      expect_both_operations_refused(small_case(with(scheme, &Scheme::layout, layout)),
                                     {"swizzled"});
    }
  }
}

TEST(Combination, SwizzledScalesWithGaps) {
  Case c = small_case(with(mxfp8, &Scheme::layout, TILECAST_SCALES_SWIZZLED_128X4));
  c.scale_placement.gap = 4;
  expect_both_operations_refused(c, {"scale_inv", "dense"});
}

TEST(Combination, ScalesOfAnotherDtype) {
  for (const Scheme& scheme : microscaled_recipes) {
    QuantizeJob job(small_case(scheme));
    edit_slot(job.output, TILECAST_SLOT_SCALE_INV, [](Buffer& scales) { scales.dtype = e5m2; });
    EXPECT_TRUE(refuses(job, {"output.scale_inv", scheme.is_mx() ? "E8M0" : "E4M3"}));
  }
}

TEST(Combination, AnOddCountOfE2m1) {
  for (const Scheme& scheme : {mxfp4, nvfp4}) {
    expect_both_operations_refused({.scheme = scheme, .shape = {4, 45}}, {"E2M1", "even"});
    const Scheme columns = with(both(scheme), &Scheme::rowwise, false);
    expect_both_operations_refused({.scheme = columns, .shape = {5, 64}}, {"E2M1", "even"});

    QuantizeJob job({.scheme = scheme, .shape = {4, 64}, .data_placement = {.gap = 1}});
    edit_slot(job.output, TILECAST_SLOT_DATA, [](Buffer& data) { data.row_stride = 65; });
    EXPECT_TRUE(refuses(job, {"E2M1", "even"}));
  }
}

TEST(Combination, StochasticRoundingToAnythingButE2m1) {
  for (const Scheme& scheme : {given_scaling, per_group, mxfp8}) {
    EXPECT_TRUE(refuses(QuantizeJob(small_case(with(scheme, &Scheme::stochastic, true))),
                        {"stochastic", "E2M1"}));
  }
}

TEST(Combination, ARandomStateThatIsNotTwoInt64) {
  Case c = small_case(with(nvfp4, &Scheme::stochastic, true));
  c.scheme.random_state.emplace();
  for (const BufferEdit& edit : {BufferEdit([](Buffer& state) { state.shape[0] = 1; }),
                                 BufferEdit([](Buffer& state) { state.dtype = fp32; })}) {
    QuantizeJob job(c);
    edit_slot(job.random_state_tensor, TILECAST_SLOT_DATA, edit);
    EXPECT_TRUE(refuses(job, {"random_state"}));
  }
}

TEST(Combination, WhatTheHadamardTransformCannotDo) {
  EXPECT_TRUE(refuses(QuantizeJob({.scheme = with_hadamard(nvfp4), .shape = {24, 64}}),
                      {"Hadamard", "16", "24"}));
  EXPECT_TRUE(refuses(QuantizeJob(small_case(with(nvfp4, &Scheme::hadamard, true))),
                      {"Hadamard", "columnwise"}));
  EXPECT_TRUE(
      refuses(QuantizeJob(small_case(with_hadamard(current_scaling))), {"Hadamard", "current"}));
  EXPECT_TRUE(
      refuses(QuantizeJob(small_case(with_hadamard(with(per_group, &Scheme::group_size, 24)))),
              {"Hadamard", "group"}));

  const QuantizeJob job(small_case(with_hadamard(nvfp4)));
  EXPECT_TRUE(refused(
      tilecast_compute_amax(job.input.handle(), job.output.handle(), job.config.handle(), nullptr),
      {"Hadamard", "columnwise_amax"}));
  EXPECT_TRUE(job.untouched());
}

TEST(Combination, Nvfp4CurrentScalingWithoutItsAmax) {
  const Scheme current = with(nvfp4, &Scheme::current_scaling, true);
  QuantizeJob rows(small_case(current));
  rows.output.clear_slot(TILECAST_SLOT_AMAX);
  EXPECT_TRUE(refuses(rows, {"output.amax"}));
  QuantizeJob columns(small_case(with_hadamard(current)));
  columns.output.clear_slot(TILECAST_SLOT_COLUMNWISE_AMAX);
  EXPECT_TRUE(refuses(columns, {"output.columnwise_amax"}));
}

TEST(Combination, ColumnwiseSlotsThatDoNotFit) {
  const auto refuses_edit = [](tilecast_slot slot, const BufferEdit& edit, Words words) {
    QuantizeJob job(small_case(both(mxfp8)));
    edit_slot(job.output, slot, edit);
    EXPECT_TRUE(refuses(job, words));
  };
  const BufferEdit turn = [](Buffer& buffer) { std::swap(buffer.shape[0], buffer.shape[1]); };
  refuses_edit(TILECAST_SLOT_COLUMNWISE_DATA, turn, {"output.columnwise_data", "[32, 64]"});
  refuses_edit(TILECAST_SLOT_COLUMNWISE_SCALE_INV, turn,
               {"output.columnwise_scale_inv", "[64, 1]"});
  refuses_edit(TILECAST_SLOT_COLUMNWISE_DATA, [](Buffer& data) { data.dtype = e5m2; },
               {"output.columnwise_data", "E5M2"});

  QuantizeJob missing(small_case(both(mxfp8)));
  missing.output.clear_slot(TILECAST_SLOT_COLUMNWISE_SCALE_INV);
  EXPECT_TRUE(refuses(missing, {"output.columnwise_scale_inv"}));
  QuantizeJob shared(small_case(both(mxfp8)));
  shared.output.set_slot(TILECAST_SLOT_COLUMNWISE_DATA,
                         {shared.data.buffer().data, e4m3, {64, 32}});
  EXPECT_TRUE(refuses(shared, {"output.columnwise_data", "overlap"}));
}

}  // namespace
}  // namespace tilecast::test
