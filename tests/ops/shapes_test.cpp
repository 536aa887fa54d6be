// Widths, row counts, ranks, strides and alignments.
#include <limits>

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

TILECAST_SUITE_OF(Shapes, float_scaled_recipes);

TEST_P(Shapes, Widths) {
  size_t index = 0;
  for (const int64_t width : {1, 46, 192, 1040, 2880, 7168, 16384, 50257}) {
    const Case c = varied_case(index++, {width < 5000 ? usual_rows : 7, width});
    EXPECT_TRUE(quantizes_exactly(c));
    if (width % 64 != 0) {
      EXPECT_TRUE(dequantizes_exactly(c));
    }
  }
}

TEST_P(Shapes, VeryWideRows) {
  EXPECT_TRUE(quantizes_exactly(varied_case(0, {3, 100'000})));
  EXPECT_TRUE(converts_exactly(varied_case(1, large_shape(1'000'003))));
}

TEST_P(Shapes, RowCounts) {
  Case c = usual_case(GetParam());
  for (const tilecast_scale_layout layout : layouts()) {
    for (const int64_t rows : {1, 2, 3, 4, 5, 8, 31, 33, 64, 127, 128, 129, 256, 385}) {
      c.scheme.layout = layout;
      c.shape = {rows, usual_width};
      c.seed = rows;
      EXPECT_TRUE(converts_exactly(c));
    }
  }
}

TEST_P(Shapes, LargeJobs) {
  Case c{.scheme = GetParam(), .shape = large_shape(7168)};
  EXPECT_TRUE(converts_exactly(c));
  c.values = per_tensor() ? Values::some_infinite : Values::hostile;
  EXPECT_TRUE(quantizes_exactly(c));

  c = varied_case(1, large_shape(1040));
  c.amax = 0;
  c.wide_placement.gap = 16;
  EXPECT_TRUE(quantizes_exactly(c));
}

// A grid's y and z end at 65,535.
TEST_P(Shapes, ManyNarrowRows) {
  EXPECT_TRUE(converts_exactly(varied_case(1, {65'536, 46})));
  EXPECT_TRUE(converts_exactly(varied_case(2, {262'144, 24})));
}

TEST_P(Shapes, Ranks) {
  Case c = usual_case(GetParam());
  for (const std::vector<int64_t>& shape :
       {std::vector<int64_t>{usual_width}, std::vector<int64_t>{3, 5, 9, usual_width}}) {
    c.shape = shape;
    EXPECT_TRUE(converts_exactly(c));
  }
  EXPECT_TRUE(converts_exactly(varied_case(0, {})));
}

TEST_P(Shapes, LeadingDimensionsOnlyHaveToMultiplyToTheSameRows) {
  Case c = usual_case(GetParam());
  c.shape = {4, 6, usual_width};
  QuantizeJob job(c);
  job.output.set_slot(TILECAST_SLOT_DATA, job.data.buffer({24, usual_width}));
  EXPECT_TRUE(runs_exactly(job));
}

TEST_P(Shapes, NoElementsIsASuccessThatAtMostClearsTheAmax) {
  const auto kernels_used = [] {
    int64_t compiled = 0;
    int64_t loaded = 0;
    check(tilecast_get_counter(TILECAST_COUNTER_COMPILES, &compiled));
    check(tilecast_get_counter(TILECAST_COUNTER_DISK_HITS, &loaded));
    return compiled + loaded;
  };
  const int64_t before = kernels_used();
  Case c{.scheme = GetParam(), .amax = 2};
  for (const tilecast_scale_layout layout : layouts()) {
    for (const std::vector<int64_t>& shape :
         {std::vector<int64_t>{0, 1234}, {3, 0, 1234}, {0, 0}, {5, 0}}) {
      c.scheme.layout = layout;
      c.shape = shape;
      EXPECT_TRUE(converts_exactly(c));
    }
  }
  EXPECT_LE(kernels_used(), before + (GetParam().current_scaling ? 1 : 0));
}

TEST_P(Shapes, RowStrides) {
  Case c = usual_case(GetParam());
  c.wide_placement.gap = 64;
  c.data_placement.gap = 16;
  if (!per_tensor()) c.scale_placement = {.offset = 1, .gap = 3};
  for (const tilecast_scale_layout layout : layouts()) {
    c.scheme.layout = layout;
    EXPECT_TRUE(converts_exactly(c));
  }
}

// Each of the four alone must keep a kernel from its wide accesses.
TEST_P(Shapes, OddBasesAndStrides) {
  for (const auto side : {&Case::wide_placement, &Case::data_placement}) {
    for (const Placement placement : {Placement{.offset = 1}, Placement{.gap = 1}}) {
      Case c = usual_case(GetParam());
      c.*side = placement;
      EXPECT_TRUE(converts_exactly(c));
    }
  }
}

TEST(GroupSizes, FromOneToWiderThanTheRow) {
  const std::initializer_list<std::pair<int64_t, int64_t>> sizes_and_widths{
      {1, 46},     {7, 192},      {16, 1040},          {96, 2880},
      {512, 7168}, {4096, 50257}, {4096, usual_width}, {std::numeric_limits<int32_t>::max(), 192}};
  for (const auto& [size, width] : sizes_and_widths) {
    Case c{.scheme = per_group, .shape = {13, width}};
    c.scheme.group_size = size;
    c.scheme.layout = scale_layouts[(size + width / 16) % scale_layouts.size()];
    EXPECT_TRUE(converts_exactly(c));
  }
}

TEST(GroupSizes, TheLargestThatCanBeSet) {
  Case c = usual_case(per_group);
  c.scheme.group_size = std::numeric_limits<int64_t>::max();
  EXPECT_TRUE(converts_exactly(c));
}

TEST(GroupSizes, VeryWide) {
  Case c{.scheme = per_group, .shape = {2, 1'000'003}};
  c.scheme.group_size = 100'000;
  EXPECT_TRUE(converts_exactly(c));
  c.shape = {2, 2'500'000};
  c.scheme.group_size = 1'000'003;
  c.scheme.layout = TILECAST_SCALES_PACKED_UE8M0;
  EXPECT_TRUE(converts_exactly(c));
}

}  // namespace
}  // namespace tilecast::test
