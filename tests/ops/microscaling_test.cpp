// MX and NVFP4, rowwise: their options, scale layouts and shapes.
#include <algorithm>
#include <cmath>

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

constexpr Scheme nvfp4_2d = with(nvfp4, &Scheme::nvfp4_2d, true);
constexpr Scheme nvfp4_current = with(nvfp4, &Scheme::current_scaling, true);

constexpr std::array variants{mxfp8,
                              with(mxfp8, &Scheme::dtype, e5m2),
                              with(mxfp8, &Scheme::mx_floor, true),
                              with(with(mxfp8, &Scheme::dtype, e5m2), &Scheme::mx_floor, true),
                              mxfp6,
                              with(mxfp6, &Scheme::mx_floor, true),
                              mxfp4,
                              with(mxfp4, &Scheme::mx_floor, true),
                              nvfp4,
                              nvfp4_2d,
                              nvfp4_current,
                              with(nvfp4, &Scheme::nvfp4_reciprocal, true),
                              with(nvfp4, &Scheme::global_amax, std::nullopt)};

TILECAST_SUITE_OF(MicroscaledNumerics, variants);

TEST_P(MicroscaledNumerics, EdgeValues) {
  Case c = usual_case(GetParam());
  for (const tilecast_dtype wide_dtype : {fp32, bf16}) {
    for (const Values values : edge_values) {
      c.wide_dtype = wide_dtype;
      c.values = values;
      EXPECT_TRUE(quantizes_exactly(c));
    }
  }
  EXPECT_TRUE(dequantizes_exactly(c));
}

TEST_P(MicroscaledNumerics, FiniteInputGivesFiniteCodesAndScales) {
  Case c = usual_case(GetParam());
  for (const Values values : {Values::zeros, Values::subnormal, Values::tiny, Values::largest}) {
    c.values = values;
    const QuantizeJob job(c);
    check(job.run());
    for (const Matrix& written : {job.data.read(), job.scale_inv.read()}) {
      EXPECT_TRUE(std::ranges::all_of(written.codes, [&](uint32_t code) {
        const float value = reference::decode(written.dtype, code);
        return values == Values::zeros ? std::fabs(value) <= 0x1p-127F : std::isfinite(value);
      })) << c;
    }
  }
}

TEST_P(MicroscaledNumerics, TheOptionsOfOtherRecipesAreIgnored) {
  Case c = usual_case(GetParam());
  c.scheme.amax_epsilon = c.scheme.group_epsilon = c.scheme.fp8_max = 3;
  c.scheme.power_of_two = true;
  c.scheme.group_size = 7;
  if (c.scheme.is_mx()) c.scheme.nvfp4_2d = c.scheme.current_scaling = true;
  if (c.scheme.is_nvfp4()) c.scheme.mx_floor = true;
  EXPECT_TRUE(quantizes_exactly(c));
}

TEST(Nvfp4, AnyGlobalAmax) {
  Case c = usual_case(nvfp4);
  c.wide_dtype = fp32;
  for (const bool reciprocal : {false, true}) {
    for (const float amax : {0.0F, 1e-44F, 1e-38F, 1e-35F, 0.3F, 6.0F, 2688.0F, 3e38F, infinity}) {
      for (const Values values : {Values::ties, Values::hostile}) {
        c.scheme.nvfp4_reciprocal = reciprocal;
        c.amax = amax;
        c.values = values;
        EXPECT_TRUE(converts_exactly(c));
      }
    }
  }
}

TEST(Nvfp4, ComputeAmaxThenQuantizeEqualsCurrentScaling) {
  const QuantizeJob job(usual_case(nvfp4_current));
  compute_amax(job.input, job.output);
  quantize(job.input, job.output);
  EXPECT_TRUE(job.matches_reference());
}

TEST(Nvfp4, EachDirectionFindsItsGlobalAmax) {
  Case c{.scheme = with(nvfp4, &Scheme::columnwise, Columnwise::transposed),
         .shape = {144, usual_width}};
  for (const std::optional<float> amax : {std::optional(37.5F), std::optional<float>()}) {
    for (const std::optional<float> columnwise : {std::optional(11.0F), std::optional<float>()}) {
      c.scheme.global_amax = amax;
      c.scheme.columnwise_global_amax = columnwise;
      EXPECT_TRUE(converts_exactly(c));
    }
  }
  c.scheme.current_scaling = true;
  EXPECT_TRUE(quantizes_exactly(c));
  c.columnwise_amax = 3e38F;
  EXPECT_TRUE(quantizes_exactly(c));
}

TEST(Nvfp4, SquareBlocksGiveBothDirectionsTheSameCodes) {
  const QuantizeJob job(
      {.scheme = with(nvfp4_2d, &Scheme::columnwise, Columnwise::transposed), .shape = {134, 200}});
  ASSERT_TRUE(runs_exactly(job));
  EXPECT_TRUE(job.columnwise_data.holds(job.data.read().transposed()));
}

TEST(Nvfp4, SquareBlocksLeaveThePaddingRowsZero) {
  Case c = usual_case(with(nvfp4_2d, &Scheme::layout, TILECAST_SCALES_SWIZZLED_128X4));
  for (const int64_t rows : {1, 15, 16, 17, 129}) {
    c.shape = {rows, usual_width};
    EXPECT_TRUE(quantizes_exactly(c));
  }
}

TILECAST_SUITE_OF(MicroscaledShapes, microscaled_recipes);

TEST_P(MicroscaledShapes, RowCountsInEveryLayout) {
  Case c = usual_case(GetParam());
  for (const tilecast_scale_layout layout : layouts()) {
    for (const int64_t rows : {0, 1, 3, 4, 8, 9, 33, 127, 128, 129, 385}) {
      c.scheme.layout = layout;
      c.shape = {rows, usual_width};
      c.seed = rows;
      // The two MX recipes read their scales in the same way.
      EXPECT_TRUE(c.scheme.recipe == TILECAST_RECIPE_MXFP4 ? quantizes_exactly(c)
                                                           : converts_exactly(c));
    }
  }
}

TEST_P(MicroscaledShapes, Widths) {
  size_t index = 0;
  for (const int64_t width : {GetParam().dtype == e2m1 ? 2 : 1, 46, 1040, 50258}) {
    const Case c = varied_case(index++, {width < 5000 ? usual_rows : 7, width});
    EXPECT_TRUE(width == 46 ? converts_exactly(c) : quantizes_exactly(c));
  }
}

TEST_P(MicroscaledShapes, LargeJobs) {
  Case c{.scheme = GetParam(), .shape = large_shape(7168), .values = Values::hostile};
  c.scheme.layout = TILECAST_SCALES_SWIZZLED_128X4;
  EXPECT_TRUE(converts_exactly(c));
}

TEST_P(MicroscaledShapes, ManyNarrowRows) {
  EXPECT_TRUE(quantizes_exactly(varied_case(4, {262'144, 24})));
}

TEST_P(MicroscaledShapes, StridesAndOddBases) {
  Case c{.scheme = GetParam(), .shape = {3, 44, usual_width}};
  c.wide_placement.gap = 64;
  c.data_placement.gap = 16;
  for (const tilecast_scale_layout layout : layouts()) {
    c.scheme.layout = layout;
    c.scale_placement = {.offset = 1, .gap = layout < TILECAST_SCALES_SWIZZLED_128X4 ? 3 : 0};
    EXPECT_TRUE(quantizes_exactly(c));
  }
  for (const auto side : {&Case::wide_placement, &Case::data_placement}) {
    for (const Placement placement : {Placement{.offset = 1}, Placement{.gap = 1}}) {
      c = usual_case(GetParam());
      c.*side = placement;
      EXPECT_TRUE(converts_exactly(c));
    }
  }
}

}  // namespace
}  // namespace tilecast::test
