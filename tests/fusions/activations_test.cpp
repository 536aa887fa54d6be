// Each activation's FP32 result against FP64, and the bias gradient.
#include <numeric>

#include "tests/fusions/fused_input.h"

namespace tilecast::test {
namespace {

std::vector<Fusion> forms_of(tilecast_activation activation) {
  std::vector<Fusion> forms;
  for (const bool gated : {false, true}) {
    for (const bool backward : {false, true}) {
      forms.push_back({.activation = activation, .gated = gated, .backward = backward});
    }
  }
  return forms;
}

/// Row i holds x[i], and for gated forms a gate.
Operands operands_for(const Fusion& fusion, const Matrix& x, Random& random) {
  const int64_t rows = std::ssize(x.codes);
  Operands operands{.input = draw_matrix(fp32, rows, fusion.is_gated() ? 2 : 1, random, 9),
                    .gradient = draw_matrix(fp32, rows, 1, random)};
  for (int64_t row = 0; row < rows; ++row) {
    operands.input.set(row, 0, reference::decode(x.dtype, x.codes[row]));
  }
  return operands;
}

testing::AssertionResult is_accurate(const Fusion& fusion, const Operands& operands) {
  return within_bounds(library_activation(fusion, operands), estimate_activation(fusion, operands))
         << " in" << fusion;
}

using Activations = testing::TestWithParam<tilecast_activation>;
INSTANTIATE_TEST_SUITE_P(, Activations,
                         testing::Values(TILECAST_ACTIVATION_GELU, TILECAST_ACTIVATION_QGELU,
                                         TILECAST_ACTIVATION_SILU, TILECAST_ACTIVATION_RELU,
                                         TILECAST_ACTIVATION_SRELU,
                                         TILECAST_ACTIVATION_CLAMPED_SWIGLU));

TEST_P(Activations, EveryBf16ValueAndFineFp32Values) {
  Random random(1);
  Matrix every = Matrix::zeros(bf16, 1, 1 << 16);
  std::iota(every.codes.begin(), every.codes.end(), 0);
  for (const Matrix& x : {every, draw_matrix(fp32, 1, 50'000, random, 8),
                          draw_matrix(fp32, 1, 20'000, random, 110)}) {
    for (const Fusion& fusion : forms_of(GetParam())) {
      EXPECT_TRUE(is_accurate(fusion, operands_for(fusion, x, random)));
    }
  }
}

TEST_P(Activations, SpecialGatesAndGradients) {
  Random random(2);
  for (const Fusion& fusion : forms_of(GetParam())) {
    Operands operands = operands_for(fusion, draw_matrix(fp32, 1, 1000, random, 3), random);
    for (int64_t row = 0; row < operands.input.rows; ++row) {
      const float special =
          random.pick({0.0F, -0.0F, infinity, -infinity, not_a_number, 1e-42F, 7.0F, -7.0F});
      if (fusion.is_gated() && row % 2 == 0) {
        operands.input.set(row, 1, special);
      } else {
        operands.gradient.set(row, 0, special);
      }
    }
    EXPECT_TRUE(is_accurate(fusion, operands));
  }
}

TEST_P(Activations, AlphaAndLimitApplyOnlyWhereStated) {
  Random random(3);
  const Matrix x = draw_matrix(fp32, 1, 2000, random, 12);
  for (Fusion fusion : forms_of(GetParam())) {
    for (const auto& [alpha, limit] :
         {std::pair{1.0F, 2.5F}, {-0.3F, 0.0F}, {0.0F, 1.0F}, {3.7F, infinity}}) {
      fusion.alpha = alpha;
      fusion.limit = limit;
      EXPECT_TRUE(is_accurate(fusion, operands_for(fusion, x, random)));
    }
  }
}

TEST(FusionReference, MatchesKnownValuesAndItsOwnSlopes) {
  const auto value = [](const Fusion& fusion, float x) {
    return estimate_activation(fusion,
                               {.input = Matrix::scalar(x), .gradient = Matrix::scalar(1)})[0]
        .value;
  };
  for (const auto& [activation, at_two] : {std::pair{TILECAST_ACTIVATION_GELU, 1.9545977},
                                           {TILECAST_ACTIVATION_QGELU, 1.9356586},
                                           {TILECAST_ACTIVATION_SILU, 1.7615942},
                                           {TILECAST_ACTIVATION_RELU, 2},
                                           {TILECAST_ACTIVATION_SRELU, 4}}) {
    const Fusion forward{.activation = activation};
    EXPECT_NEAR(value(forward, 2), at_two, 2e-7) << forward;
    for (const float x : {-3.0F, -0.5F, 0.25F, 2.0F}) {
      const double slope = (value(forward, x + 0x1p-12F) - value(forward, x - 0x1p-12F)) * 0x1p11;
      EXPECT_NEAR(value({.activation = activation, .backward = true}, x), slope, 1e-6) << forward;
    }
  }
}

TEST(FusionReference, ItsBoundsRejectASmallError) {
  const Estimates silu =
      estimate_activation({.activation = TILECAST_ACTIVATION_SILU}, {.input = Matrix::scalar(2)});
  Matrix result = Matrix::scalar(static_cast<float>(silu[0].value));
  EXPECT_TRUE(within_bounds(result, silu));
  result.codes[0] += 9;
  EXPECT_FALSE(within_bounds(result, silu));
  EXPECT_FALSE(within_bounds(Matrix::scalar(not_a_number), silu));
}

TEST(BiasGradient, IsTheColumnSumAndRepeatsBitForBit) {
  for (const Fusion& fusion :
       {Fusion{.bias_gradient = fp32},
        Fusion{.activation = TILECAST_ACTIVATION_GELU, .backward = true, .bias_gradient = bf16}}) {
    for (const int64_t rows : {1, 31, 32, 33, 4100}) {
      const FusedInput fused(fusion, draw_operands(fusion, bf16, rows, 136, rows));
      const Matrix result = fused.run();
      EXPECT_TRUE(same_codes(result, fused.result())) << rows << fusion;
      EXPECT_TRUE(fused.wrote_side_outputs(result)) << rows << fusion;
      const Matrix first = fused.matrix(TILECAST_CONFIG_BIAS_GRADIENT).read();
      fused.run();
      EXPECT_TRUE(fused.matrix(TILECAST_CONFIG_BIAS_GRADIENT).holds(first)) << rows << fusion;
    }
  }
}

TEST(BiasGradient, OfNoRowsIsZero) {
  for (const tilecast_dtype dtype : wide_dtypes) {
    const Fusion fusion{.bias_gradient = dtype};
    const FusedInput fused(fusion, draw_operands(fusion, bf16, 0, 136, 1));
    fused.run();
    EXPECT_TRUE(fused.matrix(TILECAST_CONFIG_BIAS_GRADIENT).holds(Matrix::zeros(dtype, 1, 136)));
  }
}

TEST(BiasGradient, ANanOrInfinityStaysInItsColumn) {
  const Fusion fusion{.bias_gradient = fp32};
  Operands operands = draw_operands(fusion, bf16, 33, 136, 1);
  operands.input.set(32, 0, not_a_number);
  operands.input.set(5, 135, -infinity);
  const FusedInput fused(fusion, operands);
  EXPECT_TRUE(fused.wrote_side_outputs(fused.run()));
}

}  // namespace
}  // namespace tilecast::test
