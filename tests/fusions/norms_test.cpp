// The residual and the norms, into FP32, against FP64.

#include "tests/fusions/fused_input.h"

namespace tilecast::test {
namespace {

void expect_accurate(const Fusion& fusion, const Operands& operands, Placement placement = {}) {
  const Matrix& x = operands.input;
  SCOPED_TRACE(testing::Message() << name_of(x.dtype) << " [" << x.rows << ", " << x.width << "]"
                                  << fusion);
  const FusedInput fused(fusion, operands, placement);
  const Matrix result = fused.run();
  EXPECT_TRUE(within_bounds(result, estimate_norm(fusion, operands).result));
  EXPECT_TRUE(fused.wrote_side_outputs(result));
  if (fusion.statistics) {
    EXPECT_TRUE(same_codes(result, fused.result()));
  }
}

using Norms = testing::TestWithParam<tilecast_norm>;
INSTANTIATE_TEST_SUITE_P(, Norms, testing::Values(TILECAST_NORM_RMS, TILECAST_NORM_LAYER));

TEST_P(Norms, EveryWidthWithOptionsInTurn) {
  size_t turn = GetParam();
  for (const int64_t width : {1, 46, 1001, 7168, 20'000, 100'000}) {
    const Fusion fusion{.residual = static_cast<Residual>(turn % 5),
                        .norm = GetParam(),
                        .epsilon = turn % 3 == 0 ? 0.25F : 1e-5F,
                        .weights = wide_dtypes[turn / 2 % 3],
                        .beta = turn % 2 == 0,
                        .zero_centered = turn % 4 < 2,
                        .statistics = turn != 3};
    const int64_t rows = width > 2000 ? 5 : 67;
    expect_accurate(fusion, draw_operands(fusion, wide_dtypes[turn % 3], rows, width, turn),
                    turn % 4 == 2 ? Placement{1, 3} : Placement{});
    ++turn;
  }
}

TEST_P(Norms, HardRows) {
  const Fusion fusion{.norm = GetParam(), .weights = fp32, .beta = true};
  Operands operands = draw_operands(fusion, fp32, 9, 776, 1);
  Matrix& x = operands.input;
  for (int64_t column = 0; column < x.width; ++column) {
    x.set(0, column, 0);
    x.set(1, column, 3);
    // A variance from the mean of squares would cancel here.
    x.set(2, column, 4096 + x.value(2, column));
    x.set(3, column, 1e15F * x.value(3, column));
    x.set(4, column, 1e-30F * x.value(4, column));
  }
  x.set(5, 775, 3e4);
  x.set(6, 400, not_a_number);
  x.set(7, 0, -infinity);
  const FusedInput fused(fusion, operands);
  const Matrix result = fused.run();
  EXPECT_TRUE(within_bounds(result, estimate_norm(fusion, operands).result));
  EXPECT_TRUE(fused.wrote_side_outputs(result));
}

TEST(ResidualAdd, RoundsToTheInputsDtypeInEveryPlace) {
  for (const auto& [residual, dtype] : {std::pair{Residual::added, fp16},
                                        {Residual::stored, bf16},
                                        {Residual::over_residual, bf16},
                                        {Residual::over_input, bf16}}) {
    const Fusion fusion{.residual = residual};
    Operands operands = draw_operands(fusion, dtype, 37, 200, 1);
    const float largest = reference::largest(dtype);
    int64_t column = 0;
    for (const auto& [a, b] : {std::pair{largest, largest},
                               {infinity, -infinity},
                               {-0.0F, -0.0F},
                               {1, -1},
                               {not_a_number, 1}}) {
      operands.input.set(36, column, a);
      operands.residual.set(36, column++, b);
    }
    const FusedInput fused(fusion, operands, {8, 8});
    const Matrix result = fused.run();
    EXPECT_TRUE(same_codes(result, fused.result())) << fusion;
    EXPECT_TRUE(fused.wrote_side_outputs(result)) << fusion;
  }
}

}  // namespace
}  // namespace tilecast::test
