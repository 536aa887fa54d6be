// Stochastic rounding to E2M1.
#include <cmath>

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

constexpr std::array fp4_recipes{mxfp4, nvfp4};
TILECAST_SUITE_OF(Stochastic, fp4_recipes);

Case stochastic_case(const Scheme& scheme, reference::RandomState state = {0x123456789ABCDEF, 77}) {
  Case c{.scheme = scheme, .wide_dtype = fp32, .shape = {144, usual_width}};
  c.scheme.stochastic = true;
  c.scheme.random_state = state;
  return c;
}

Matrix codes_of(const Case& c, const Matrix& input) {
  const QuantizeJob job(c, input);
  check(job.run());
  return job.data.read();
}

TEST_P(Stochastic, FollowsPhiloxBitForBit) {
  Random random(1);
  for (const Values values : edge_values) {
    Case c = stochastic_case(GetParam(), {random.bits(), random.bits()});
    c.values = values;
    EXPECT_TRUE(quantizes_exactly(c));
  }
  EXPECT_TRUE(quantizes_exactly(stochastic_case(GetParam(), {~0ULL, ~0ULL})));
}

TEST_P(Stochastic, EachDirectionHasItsOwnBits) {
  Case c = stochastic_case(GetParam());
  c.wide_dtype = bf16;
  c.scheme.columnwise = Columnwise::transposed;
  c.scheme.hadamard = c.scheme.is_nvfp4();
  EXPECT_TRUE(quantizes_exactly(c));
  c.scheme.columnwise = Columnwise::untransposed;
  c.scheme.hadamard = false;
  c.scheme.nvfp4_2d = true;
  c.shape = {usual_rows, 46};
  EXPECT_TRUE(quantizes_exactly(c));
}

TEST_P(Stochastic, NoStateMeansZeros) {
  Case c = stochastic_case(GetParam(), {});
  const Matrix input = c.make_input();
  const Matrix with_zeros = codes_of(c, input);
  c.scheme.random_state.reset();
  EXPECT_TRUE(same_codes(codes_of(c, input), with_zeros));
}

TEST_P(Stochastic, RepeatsForAStateAndDiffersBetweenStates) {
  const Matrix input = stochastic_case(GetParam()).make_input();
  const auto codes = [&](uint64_t seed, uint64_t offset) {
    return codes_of(stochastic_case(GetParam(), {seed, offset}), input);
  };
  const Matrix first = codes(5, 9);
  EXPECT_TRUE(same_codes(codes(5, 9), first));
  for (const uint64_t step : {1ULL, 1ULL << 32, 1ULL << 63}) {
    EXPECT_FALSE(same_codes(codes(5 + step, 9), first)) << step;
    EXPECT_FALSE(same_codes(codes(5, 9 + step), first)) << step;
  }
}

TEST_P(Stochastic, DoesNotDependOnAlignmentOrRowCount) {
  Case c = stochastic_case(GetParam());
  Matrix input = c.make_input();
  const Matrix aligned = codes_of(c, input);
  c.wide_placement.offset = 1;
  EXPECT_TRUE(same_codes(codes_of(c, input), aligned));

  c.wide_placement = {};
  c.shape = large_shape(usual_width);
  input.rows = c.rows();
  input.codes.resize(input.rows * input.width);
  Matrix top = codes_of(c, input);
  top.rows = aligned.rows;
  top.codes.resize(aligned.codes.size());
  EXPECT_TRUE(same_codes(top, aligned));
}

TEST_P(Stochastic, IsUnbiased) {
  constexpr int64_t rows = 512;
  const std::array values{6.0F, 0.01F, -0.2F, 0.5F, 0.6F,  -0.99F, 1.1F, 1.25F,
                          1.9F, -2.0F, 2.3F,  3.5F, -3.9F, 4.1F,   5.0F, -5.8F};
  Case c = stochastic_case(GetParam());
  c.shape = {rows, usual_width};
  c.scheme.global_amax = 6;  // With a 6 in each block too, the elements are not scaled.
  Matrix input = Matrix::zeros(fp32, rows, usual_width);
  for (size_t index = 0; index < input.codes.size(); ++index)
    input.codes[index] = reference::encode(fp32, values[index % 16]);
  const Matrix output = codes_of(c, input);

  const double samples = static_cast<double>(output.codes.size()) / 16;
  for (size_t place = 0; place < 16; ++place) {
    const double magnitude = std::fabs(values[place]);
    const double step = magnitude < 2 ? 0.5 : magnitude < 4 ? 1 : 2;
    double sum = 0;
    for (size_t index = place; index < output.codes.size(); index += 16) {
      const float rounded = reference::decode(e2m1, output.codes[index]);
      ASSERT_LT(std::fabs(rounded - values[place]), step);
      sum += rounded;
    }
    const double chance = std::fmod(magnitude, step) / step;
    const double deviation = step * std::sqrt(chance * (1 - chance) / samples);
    EXPECT_NEAR(sum / samples, values[place], 4 * deviation);
  }
}

}  // namespace
}  // namespace tilecast::test
