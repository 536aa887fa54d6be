// What a round trip makes of NaN, infinity and each dtype's largest values. These tests state the
// right value themselves, so they hold the reference to account too.
#include <algorithm>
#include <cmath>

#include "tests/support/recipes.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

Matrix ones_with(tilecast_dtype dtype, float special) {
  Matrix input = Matrix::zeros(dtype, usual_rows, usual_width);
  std::ranges::fill(input.codes, reference::encode(dtype, 1));
  input.set(2, 37, special);
  return input;
}

/// The element that ones_with() sets apart, quantized and then dequantized to `dtype`.
float after_round_trip(Scheme scheme, const Matrix& input, tilecast_dtype dtype) {
  Case c = usual_case(scheme);
  c.wide_dtype = input.dtype;
  const QuantizeJob quantized(c, input);
  EXPECT_TRUE(runs_exactly(quantized));
  if (scheme.scales_currently()) c.scheme.global_amax = quantized.expected.amax;
  c.wide_dtype = dtype;
  const DequantizeJob restored(
      c, {quantized.data.read(), quantized.scale_inv.read(), quantized.zero_point.read()});
  EXPECT_TRUE(runs_exactly(restored));
  return restored.wide.read().value(2, 37);
}

TILECAST_RECIPE_SUITE(NanInEveryRecipe);

TEST_P(NanInEveryRecipe, ComesOutOfDequantize) {
  for (const tilecast_dtype dtype : wide_dtypes) {
    for (const float nan : {not_a_number, -not_a_number}) {
      EXPECT_TRUE(std::isnan(after_round_trip(GetParam(), ones_with(dtype, nan), dtype)));
    }
  }
}

TILECAST_SUITE_OF(NanInFloatCodes, float_coded_recipes);

TEST_P(NanInFloatCodes, IsHiddenOnlyOnRequest) {
  Case c = usual_case(with(GetParam(), &Scheme::hides_nan, true));
  for (const Values values : {Values::some_nan, Values::some_infinite, Values::all_nan}) {
    c.values = values;
    EXPECT_TRUE(quantizes_exactly(c));
  }
}

TEST(HiddenNan, BecomesWhatSglangAndTransformerEngineMakeOfIt) {
  const auto hidden = [](const Scheme& scheme, float special) {
    return after_round_trip(with(scheme, &Scheme::hides_nan, true), ones_with(bf16, special), bf16);
  };
  EXPECT_EQ(hidden(per_group, not_a_number), -1);
  EXPECT_EQ(hidden(mxfp4, not_a_number), 1.5);
  EXPECT_EQ(hidden(blocks_1x128, infinity), 448);
}

TEST(Nan, SurvivesClampsStochasticRoundingAndSquareBlocks) {
  for (const Scheme& scheme :
       {with(per_group, &Scheme::fp8_max, 240), with(per_row, &Scheme::power_of_two, true),
        with(mxfp4, &Scheme::mx_floor, true), with(mxfp4, &Scheme::stochastic, true),
        with(nvfp4, &Scheme::stochastic, true), with(nvfp4, &Scheme::nvfp4_2d, true)}) {
    EXPECT_TRUE(std::isnan(after_round_trip(scheme, ones_with(bf16, not_a_number), bf16)));
  }
}

TEST(Nan, LeavesTheAmaxOfAnMxfp4BlockToItsOtherElements) {
  Matrix input = ones_with(bf16, not_a_number);
  input.set(2, 38, -9);
  Case c = usual_case(mxfp4);
  c.amax = 0;
  const QuantizeJob job(c, input);
  check(job.run());
  EXPECT_TRUE(job.amax.holds(Matrix::scalar(9)));
}

/// Those whose scales follow the input.
constexpr std::array following_recipes{current_scaling,
                                       per_group,
                                       per_row,
                                       blocks_1x128,
                                       blocks_128x128,
                                       with(per_group, &Scheme::power_of_two, true),
                                       with(blocks_1x128, &Scheme::power_of_two, true),
                                       mxfp8,
                                       with(mxfp8, &Scheme::dtype, e5m2),
                                       mxfp4,
                                       with(nvfp4, &Scheme::current_scaling, true)};

TEST(Infinity, NeverComesBackFinite) {
  for (const Scheme& scheme : following_recipes) {
    EXPECT_FALSE(std::isfinite(after_round_trip(scheme, ones_with(bf16, -infinity), bf16)))
        << usual_case(scheme);
  }
  EXPECT_FALSE(std::isfinite(after_round_trip(nvfp4, ones_with(bf16, infinity), bf16)));
}

TEST(LargestValues, ComeBackFiniteAndNear) {
  for (const Scheme& scheme : following_recipes) {
    for (const tilecast_dtype dtype : wide_dtypes) {
      const float largest = reference::largest(dtype);
      const float restored = after_round_trip(scheme, ones_with(dtype, -largest), dtype);
      EXPECT_NEAR(restored / largest, -1, 1e-6) << name_of(dtype) << usual_case(scheme);
    }
  }
}

TEST(LargestValues, StillOverflowADtypeThatTheyDoNotFit) {
  for (const Scheme& scheme : following_recipes) {
    EXPECT_EQ(after_round_trip(scheme, ones_with(fp32, -9e4F), fp16), -infinity)
        << usual_case(scheme);
  }
}

TEST(Nvfp4Amax, IsRequiredForEachDirection) {
  Case c = usual_case(with(nvfp4, &Scheme::global_amax, std::nullopt));
  c.shape = {32, usual_width};
  for (const Columnwise columnwise : {Columnwise::no, Columnwise::transposed}) {
    c.scheme.columnwise = columnwise;
    if (c.scheme.has_columnwise()) c.scheme.columnwise_global_amax = 3;
    QuantizeJob job(c);
    job.config.set_int(TILECAST_CONFIG_NVFP4_PRESCALED, 0);
    EXPECT_TRUE(refused(job.run(), {"output.amax", "not set", "current_scaling"}));
    EXPECT_TRUE(job.untouched());
  }
}

TEST(Nvfp4Amax, OfTheRowsDoesNotServeTheirHadamardTransform) {
  Case c{.scheme = nvfp4, .shape = {32, usual_width}};
  c.scheme.columnwise = Columnwise::transposed;
  c.scheme.hadamard = true;
  QuantizeJob job(c);
  job.config.set_int(TILECAST_CONFIG_NVFP4_PRESCALED, 0);
  EXPECT_TRUE(refused(job.run(), {"output.columnwise_amax", "not set", "Hadamard"}));
}

}  // namespace
}  // namespace tilecast::test
