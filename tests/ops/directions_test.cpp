// Columnwise data, alone and beside rowwise data, for every recipe.
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

using enum Columnwise;

constexpr Scheme groups_of(int64_t size) { return with(per_group, &Scheme::group_size, size); }

/// Row counts are free only among those with the same alignment.
constexpr std::array aligned_rows{16, 128, 144, 656};

TILECAST_SUITE_OF(Directions, float_coded_recipes);

TEST_P(Directions, BothWithTransposedColumns) {
  Case c = varied_case(0, {});
  c.scheme.columnwise = transposed;
  for (const int64_t rows : aligned_rows) {
    for (const Values values : {Values::mixed, Values::hostile}) {
      c.shape = {rows, usual_width};
      c.values = values;
      c.seed += rows / 16;
      EXPECT_TRUE(converts_exactly(c));
    }
  }
}

TEST_P(Directions, BothWithUntransposedColumns) {
  Case c = varied_case(1, {});
  c.scheme.columnwise = untransposed;
  c.amax = 0.25F;
  c.columnwise_amax = 1.5F;
  for (const int64_t rows : {0, 1, 4, 31, 33, 128, 131, 385}) {
    c.shape = {rows, 200};
    ++c.seed;
    EXPECT_TRUE(converts_exactly(c));
  }
}

TEST_P(Directions, ColumnsAloneWithRaggedShapes) {
  Case c = varied_case(2, {});
  c.scheme.rowwise = false;
  c.scheme.columnwise = transposed;
  for (const int64_t rows : {1, 15, 131, 385}) {
    c.shape = {c.scheme.dtype == e2m1 ? 2 * rows : rows, 45};
    for (const Values values : edge_values) {
      c.values = values;
      EXPECT_TRUE(quantizes_exactly(c));
    }
  }
}

TEST_P(Directions, StridesRanksAndTheNoopFlag) {
  Case c = varied_case(3, {3, 44, 272});
  c.scheme.columnwise = transposed;
  c.wide_placement.gap = 16;
  c.columnwise_placement = {.offset = 4, .gap = 8};
  if (!per_tensor())
    c.scale_placement = {.offset = 1,
                         .gap = c.scheme.layout < TILECAST_SCALES_SWIZZLED_128X4 ? 3 : 0};
  for (const float flag : {0.0F, 1.0F}) {
    c.noop = flag;
    EXPECT_TRUE(quantizes_exactly(c));
  }
}

TEST_P(Directions, LargeJobs) {
  Case c{.scheme = GetParam(), .shape = large_shape(7168, 16)};
  c.scheme.columnwise = c.scheme.is_mx() ? untransposed : transposed;
  c.scheme.layout = layouts()[4 % layouts().size()];
  EXPECT_TRUE(quantizes_exactly(c));
}

constexpr std::array groups{groups_of(7), groups_of(32), groups_of(96), groups_of(512)};
TILECAST_SUITE_OF(ColumnGroups, groups);

TEST_P(ColumnGroups, BothDirectionsAndColumnsAlone) {
  const auto turn = static_cast<size_t>(GetParam().group_size / 7);
  Case c = varied_case(turn, {});
  for (const Columnwise columnwise : {transposed, untransposed}) {
    c.scheme.columnwise = columnwise;
    c.scheme.rowwise = columnwise == transposed;
    for (const int64_t rows : {5, 97, 1031}) {
      c.shape = {rows, 200};
      ++c.seed;
      EXPECT_TRUE(columnwise == transposed ? converts_exactly(c) : quantizes_exactly(c));
    }
  }
}

constexpr std::array<int64_t, 3> groups_past_32_bits{UINT32_MAX, int64_t{1} << 32, INT64_MAX};

/// A job whose groups have that size, and which expects one scale per row or column.
QuantizeJob with_one_group_per_line(Case c, int64_t size) {
  c.scheme.recipe = TILECAST_RECIPE_PER_GROUP;
  c.scheme.group_size = size;
  QuantizeJob job(c);
  c.scheme.recipe = TILECAST_RECIPE_PER_ROW;
  job.expected = QuantizeOutput(c).expected_for(job.values);
  return job;
}

TEST(HugeGroups, ColumnsAloneGetOneScaleEach) {
  for (const int64_t size : groups_past_32_bits) {
    const Case c = usual_case({.rowwise = false, .columnwise = transposed});
    EXPECT_TRUE(runs_exactly(with_one_group_per_line(c, size)));
  }
}

TEST(HugeGroups, RowsOfAListOfDifferingWidthsGetOneScaleEach) {
  for (const int64_t size : groups_past_32_bits) {
    const QuantizeJob narrow = with_one_group_per_line({.shape = {5, 48}}, size);
    const QuantizeJob wide = with_one_group_per_line({.shape = {3, usual_width}}, size);
    quantize_list({narrow.input.handle(), wide.input.handle()},
                  {narrow.output.handle(), wide.output.handle()}, narrow.config);
    EXPECT_TRUE(narrow.matches_reference());
    EXPECT_TRUE(wide.matches_reference());
  }
}

// Untransposed data turns some layouts and not others.
TEST(ColumnScales, EveryLayoutOfUntransposedData) {
  for (const Scheme& recipe : {blocks_1x128, mxfp8}) {
    for (const tilecast_scale_layout layout : layouts_of(recipe)) {
      Case c{.scheme = recipe, .shape = {161, 138}};
      c.scheme.layout = layout;
      c.scheme.rowwise = false;
      c.scheme.columnwise = untransposed;
      EXPECT_TRUE(quantizes_exactly(c));
    }
  }
}

TEST(Columns, VeryLong) {
  for (const Scheme& recipe : {per_row, nvfp4}) {
    EXPECT_TRUE(quantizes_exactly(
        {.scheme = with(recipe, &Scheme::columnwise, transposed), .shape = {262'144, 6}}));
  }
}

TEST(Columns, OfAWideOutput) {
  Case c = usual_case({.dtype = fp16, .columnwise = transposed});
  c.wide_dtype = fp32;
  EXPECT_TRUE(quantizes_exactly(c));
}

TEST(Columns, PerTensorScalingMayShareOneInverseScale) {
  QuantizeJob job(usual_case(with(given_scaling, &Scheme::columnwise, transposed)));
  for (const bool same_address : {false, true}) {
    job.output.clear_slot(TILECAST_SLOT_COLUMNWISE_SCALE_INV);
    if (same_address)
      job.output.set_slot(TILECAST_SLOT_COLUMNWISE_SCALE_INV, job.scale_inv.buffer());
    check(job.run());
    EXPECT_TRUE(job.scale_inv.holds(job.expected.rowwise.scale_inv));
    EXPECT_TRUE(job.columnwise_data.holds(job.expected.rowwise.data.transposed()));
    EXPECT_TRUE(job.columnwise_scale_inv.untouched());
  }
}

TEST(Columns, TransposedDataMayKeepTheLeadingDimensions) {
  Case c{.scheme = with(given_scaling, &Scheme::columnwise, transposed),
         .shape = {3, 45, usual_width}};
  QuantizeJob job(c);
  job.output.set_slot(TILECAST_SLOT_COLUMNWISE_DATA,
                      job.columnwise_data.buffer({usual_width, 3, 45}));
  EXPECT_TRUE(runs_exactly(job));
}

TEST(Columns, DequantizingPrefersTheRows) {
  const QuantizeJob job(usual_case(with(blocks_1x128, &Scheme::columnwise, untransposed)));
  ASSERT_TRUE(runs_exactly(job));
  const DeviceMatrix output = DeviceMatrix::output(bf16, usual_rows, usual_width);
  dequantize(job.output, make_tensor().set_slot(TILECAST_SLOT_DATA, output.buffer()));
  EXPECT_TRUE(output.holds(reference::dequantize(job.expected.rowwise, blocks_1x128, bf16)));
}

}  // namespace
}  // namespace tilecast::test
