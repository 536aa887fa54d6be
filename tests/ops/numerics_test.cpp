// Values at the edges of the arithmetic, and the options that change it.
#include <algorithm>
#include <cmath>

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

bool all_finite(const Matrix& matrix) {
  return std::ranges::all_of(matrix.codes, [&](uint32_t code) {
    return std::isfinite(reference::decode(matrix.dtype, code));
  });
}

void expect_exact_on_edges(Case c) {
  for (const Values values : edge_values) {
    c.values = values;
    EXPECT_TRUE(quantizes_exactly(c));
  }
}

TILECAST_SUITE_OF(Numerics, float_scaled_recipes);

TEST_P(Numerics, EdgeValues) {
  Case c = usual_case(GetParam());
  for (const tilecast_dtype wide_dtype : wide_dtypes) {
    c.wide_dtype = wide_dtype;
    expect_exact_on_edges(c);
  }
}

TEST_P(Numerics, EdgeValuesWithPowerOfTwoScales) {
  Case c = usual_case(GetParam());
  c.wide_dtype = fp32;
  c.scheme.power_of_two = true;
  c.scheme.group_epsilon = 0;
  expect_exact_on_edges(c);
  c.scheme.power_of_two = false;
  c.scheme.layout = TILECAST_SCALES_PACKED_UE8M0;
  expect_exact_on_edges(c);
}

TEST_P(Numerics, FiniteInputGivesFiniteOutput) {
  Case c = usual_case(GetParam());
  c.scheme.dtype = e5m2;
  for (const tilecast_dtype wide_dtype : wide_dtypes) {
    for (const Values values : {Values::zeros, Values::subnormal, Values::tiny, Values::largest}) {
      c.wide_dtype = wide_dtype;
      c.values = values;
      const QuantizeJob job(c);
      EXPECT_TRUE(runs_exactly(job));
      EXPECT_TRUE(all_finite(job.data.read()) && all_finite(job.scale_inv.read())) << c;
    }
  }
}

TEST_P(Numerics, ZerosStayZerosWithTheirSigns) {
  Case c = usual_case(GetParam());
  c.values = Values::zeros;
  for (const float eps : {1e-10F, 0.0F}) {
    c.scheme.group_epsilon = eps;
    const QuantizeJob job(c);
    check(job.run());
    Matrix signs = job.values;
    signs.dtype = e4m3;
    for (uint32_t& code : signs.codes) code >>= 8;
    EXPECT_TRUE(job.data.holds(signs)) << c;
  }
}

// Each recipe meets every option, so this also shows that it ignores those of the others.
TEST_P(Numerics, FloorsAndClamps) {
  Random random(7);
  Case c = usual_case(GetParam());
  for (c.seed = 0; c.seed < 36; ++c.seed) {
    c.wide_dtype = random.pick({fp32, bf16});
    c.values = random.pick({Values::mixed, Values::hostile});
    c.scheme.amax_epsilon = random.pick({0.0F, 1e-42F, 1e-4F, 3.0F, 3e38F});
    c.scheme.group_epsilon = random.pick({0.0F, 1e-44F, 1e-38F, 1e-10F, 1e-4F, 3.0F, 3e38F});
    c.scheme.fp8_max = random.pick({infinity, 448.0F, 240.0F, 100.3F, 1.0F, 0.3F, 0x1p-16F});
    c.scheme.fp8_min = random.pick({-infinity, -1e6F, -448.0F, -224.0F, -0.7F, 0.0F});
    if (!per_tensor()) c.scheme.current_scaling = random.one_in(2);
    EXPECT_TRUE(quantizes_exactly(c));
  }
}

TEST(PackedScales, BytesSpanTheWholeRange) {
  Case c = usual_case(blocks_1x128);
  c.wide_dtype = fp32;
  c.scheme.layout = TILECAST_SCALES_PACKED_UE8M0;
  Quantized input = make_quantized(usual_rows, usual_width, c.scheme, 1);
  std::ranges::fill(input.data.codes, reference::encode(e4m3, 1));
  input.scale_inv.code(0, 0) = 0xFFFE0100;
  const DequantizeJob job(c, input);
  ASSERT_TRUE(runs_exactly(job));
  const Matrix output = job.wide.read();
  EXPECT_EQ(output.value(0, 0), 0x1p-127F);
  EXPECT_EQ(output.value(0, 128), 0x1p-126F);
  EXPECT_EQ(output.value(0, 256), 0x1p127F);
  EXPECT_TRUE(std::isnan(output.value(0, 384)));
}

// Groups divide by their scale. A kernel that gets there from a reciprocal must still round as the
// division does, which only values within an ulp or two of a tie can show.
void expect_exact_division(Values values) {
  Case c{.scheme = per_group, .wide_dtype = fp32, .shape = {256, 2048}, .values = values};
  c.scheme.group_size = 32;
  c.scheme.group_epsilon = 0;
  for (const tilecast_dtype dtype : fp8_dtypes) {
    // Under 256 the scale has the peak's own mantissa, all ones included. Under 0.3 it overflows.
    for (const float fp8_max : {infinity, infinity, 256.0F, 0.3F}) {
      c.scheme.dtype = dtype;
      c.scheme.fp8_max = fp8_max;
      ++c.seed;
      EXPECT_TRUE(quantizes_exactly(c));
    }
  }
}

TEST(GroupDivision, UsualScales) { expect_exact_division(Values::ties); }
TEST(GroupDivision, TinyAndHugeScales) { expect_exact_division(Values::extreme_ties); }
TEST(GroupDivision, ScalesJustUnderAPowerOfTwo) {
  expect_exact_division(Values::under_power_of_two);
}

}  // namespace
}  // namespace tilecast::test
