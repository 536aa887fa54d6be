// The reference and its verdict, on which every other test of a product relies.
#include <gmock/gmock.h>

#include <cmath>

#include "tests/gemm/verdict.h"
#include "tests/reference/scale_layouts.h"
#include "tests/support/recipes.h"

namespace tilecast::test::products {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(GemmHarness, PadsBatchesToTiles) {
  const Tables tables =
      make_tables({.batches = Batches::device, .rows = {9, 0, 3, 8}, .spare_tiles = 0});
  EXPECT_THAT(tables.tile_batches, ElementsAre(0, 0, 2, 3));
  EXPECT_THAT(tables.tile_limits, ElementsAre(8, 9, 19, 32));
  EXPECT_EQ(tables.live_tiles, 4);
  EXPECT_EQ(tables.padded_rows, 32);
}

TEST(GemmHarness, FollowsAWorkedExample) {
  const Product product{
      .n = 16, .k = 16, .rows = {1}, .epilogue = {.swiglu = TILECAST_GATE_HALVES_GATE_FIRST}};
  Operands operands(product);
  operands.activations.data = Matrix::zeros(bf16, 1, 16);
  operands.activations.data.set(0, 5, 3);
  operands.weights.data.set(0, 5, 0.5F);
  operands.weights.data.set(8, 5, -4);
  operands.token_scales = Matrix::scalar(2);
  operands.limit = Matrix::scalar(7);
  operands.gate_scale = Matrix::scalar(0.5F);
  operands.alpha = Matrix::scalar(2);
  operands.beta = Matrix::scalar(1);
  operands.result_scale = Matrix::scalar(10);
  // The gate is 3, and 1.5 when scaled. Up is -24, which is clamped.
  const Bounded y = multiply(product, operands).rows[0][0];
  EXPECT_DOUBLE_EQ(y.value, 10 * (-7 + 1) * 1.5 / (1 + std::exp(-3.0)));
  EXPECT_LT(y.error, 1e-3);
}

TEST(GemmHarness, AcceptsTheQuantizedReferenceAndNothingFarFromIt) {
  for (const Scheme& scheme : {Scheme{.dtype = bf16}, Scheme{.scale = 3.3F}, groups_of_128,
                               blocks_1x128, mxfp8, mxfp4, nvfp4}) {
    for (const bool exact : {true, false}) {
      const Product product{
          .inputs = deepseek, .n = 144, .rows = {5}, .output = scheme, .exact = exact};
      const Expected expected = multiply(product, Operands(product));
      Matrix values = Matrix::zeros(fp32, 5, 144);
      for (int64_t i = 0; i < 5; ++i) {
        for (int64_t j = 0; j < 144; ++j) {
          values.set(i, j, static_cast<float>(expected.rows[i][j].value));
        }
      }
      const Quantized quantized = reference::quantize(values, scheme);
      ScaledMatrix output{quantized.data, {}};
      if (!scheme.is_per_tensor()) {
        const int64_t blocks = reference::divide_up(144, block_width(quantized.scale_inv.dtype));
        output.scales = reference::load_scales(quantized.scale_inv, scheme.layout, 5, blocks);
      }
      EXPECT_TRUE(within_bounds(product, expected, output)) << product;

      // One step of the output's format if the values are exact, and else a binade or two.
      const uint32_t far = scheme.dtype == bf16 ? 128 : scheme.dtype == e2m1 ? 4 : 8;
      output.data.code(3, 130) ^= exact ? 1 : far;
      EXPECT_THAT(within_bounds(product, expected, output).message(),
                  HasSubstr("1 bad elements, in rows 3 and columns 130"))
          << product;
    }
  }
}

}  // namespace
}  // namespace tilecast::test::products
