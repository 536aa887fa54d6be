// The reference against outside results and against values worked out from the definitions.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "tests/reference/quantize.h"
#include "tests/reference/scale_layouts.h"
#include "tests/reference/stochastic.h"
#include "tests/support/golden.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

using reference::decode;
using reference::encode;
using Codes = std::vector<uint32_t>;

Matrix row_of(const std::vector<float>& values) {
  Matrix row = Matrix::zeros(fp32, 1, std::ssize(values));
  for (int64_t column = 0; column < row.width; ++column) row.set(0, column, values[column]);
  return row;
}

using ReferenceGolden = GoldenTest;

TEST_F(ReferenceGolden, ReproducesEveryOutput) {
  const Matrix& input = golden_.at("input");
  const float amax = reference::amax(input);
  std::map<std::string, Matrix> computed{{"input", input}};
  for (const auto& [name, scheme] : golden_cases()) {
    const Result result = reference::quantize_fully(input, input.dtype, scheme);
    const Quantized& rowwise = result.rowwise;
    const Quantized& columnwise = result.columnwise;
    computed[name + ".data"] = scheme.rowwise ? rowwise.data : columnwise.data;
    computed[name + ".scale_inv"] = rowwise.scale_inv;
    computed[name + ".col_data"] = columnwise.data;
    computed[name + ".col_scale_inv"] = columnwise.scale_inv;
    computed[name + ".amax"] = Matrix::scalar(amax);
    computed[name + ".scale"] =
        Matrix::scalar(scheme.scale.value_or(reference::current_scale(amax, scheme)));
  }
  for (const auto& [key, tensor] : golden_) {
    EXPECT_TRUE(same_codes(computed.at(key), golden_.at(key))) << key;
  }
}

TEST(Reference, FormatsHaveTheirKnownLimits) {
  EXPECT_EQ(decode(e4m3, 0x7E), 448);
  EXPECT_EQ(decode(e4m3, 0x01), 0x1p-9F);
  EXPECT_TRUE(std::isnan(decode(e4m3, 0xFF)));
  EXPECT_EQ(decode(e5m2, 0x7B), 57344);
  EXPECT_EQ(decode(e5m2, 0x01), 0x1p-16F);
  EXPECT_EQ(decode(e5m2, 0xFC), -infinity);
  EXPECT_TRUE(std::isnan(decode(e5m2, 0x7D)));
  EXPECT_EQ(decode(fp16, 0x7BFF), 65504);
  EXPECT_EQ(decode(fp16, 0x0001), 0x1p-24F);
  EXPECT_EQ(decode(bf16, 0x0001), 0x1p-133F);
  EXPECT_EQ(decode(TILECAST_DTYPE_E8M0, 0), 0x1p-127F);
  EXPECT_TRUE(std::isnan(decode(TILECAST_DTYPE_E8M0, 255)));
}

TEST(Reference, OnlyFp8Saturates) {
  EXPECT_EQ(encode(e4m3, 1e9F), 0x7EU);
  EXPECT_EQ(encode(e4m3, -infinity), 0xFEU);
  EXPECT_EQ(encode(e5m2, infinity), 0x7BU);
  EXPECT_EQ(encode(e5m2, -not_a_number), 0x7FU);
  EXPECT_EQ(encode(e4m3, -1e-30F), 0x80U);
  EXPECT_EQ(encode(fp16, 65519), 0x7BFFU);
  EXPECT_EQ(encode(fp16, 65520), 0x7C00U);
  EXPECT_EQ(encode(bf16, std::numeric_limits<float>::max()), 0x7F80U);
}

TEST(Reference, EveryTieGoesToTheEvenCode) {
  for (const tilecast_dtype dtype : {e2m1, e2m3, e4m3, e5m2, fp16, bf16}) {
    SCOPED_TRACE(name_of(dtype));
    for (uint32_t code = 0; code < encode(dtype, reference::largest(dtype)); ++code) {
      const float low = decode(dtype, code);
      const float tie = low + (decode(dtype, code + 1) - low) / 2;
      ASSERT_EQ(encode(dtype, low), code);
      ASSERT_EQ(encode(dtype, std::nextafter(tie, 0.0F)), code);
      ASSERT_EQ(encode(dtype, tie), code + code % 2);
      ASSERT_EQ(encode(dtype, std::nextafter(tie, infinity)), code + 1);
    }
  }
}

TEST(Reference, GroupsMatchAWorkedExample) {
  const Matrix input = row_of({7, -2.5F, not_a_number, 1, -infinity, -0.0F, 0});
  Scheme scheme{.recipe = TILECAST_RECIPE_PER_GROUP, .group_size = 3};
  const Quantized result = reference::quantize(input, scheme);
  EXPECT_EQ(result.data.codes, (Codes{0x7E, 0xF2, 0x7F, 0x00, 0x7F, 0x80, 0x00}));
  EXPECT_TRUE(same_codes(result.scale_inv, row_of({0x1p-6F, infinity, 1e-10F / 448})));
  scheme.hides_nan = true;
  EXPECT_EQ(reference::quantize(input, scheme).data.codes,
            (Codes{0x7E, 0xF2, 0xFE, 0x00, 0xFE, 0x80, 0x00}));
}

TEST(Reference, GroupScalesAreRoundedBeforeTheyAreUsed) {
  const Quantized result = reference::quantize(
      row_of({1, -2.5F, 0.375F, 7.5F}), {.recipe = TILECAST_RECIPE_PER_ROW, .power_of_two = true});
  EXPECT_EQ(result.data.codes, (Codes{0x60, 0xEA, 0x54, 0x77}));
  EXPECT_EQ(result.scale_inv.value(0, 0), 0x1p-5F);
}

TEST(Reference, PackedScalesPutTheFirstInTheLowByte) {
  const Matrix grid = row_of({1, 2, 4, 8, 0x1p-126F});
  const Matrix stored = reference::store_scales(grid, TILECAST_SCALES_PACKED_UE8M0);
  EXPECT_EQ(stored.codes, (Codes{0x8281807F, 0, 0, 0, 0x00000001, 0, 0, 0}));
  EXPECT_TRUE(same_codes(reference::load_scales(stored, TILECAST_SCALES_PACKED_UE8M0, 1, 5), grid));
}

// Otherwise the tests could pass a kernel that multiplies by the reciprocal.
TEST(Reference, TieDataTellsDivisionFromMultiplication) {
  const Scheme scheme{.recipe = TILECAST_RECIPE_PER_ROW};
  const Matrix input = make_input(fp32, 64, 128, scheme, Values::ties, 1);
  const Quantized divided = reference::quantize(input, scheme);
  int differences = 0;
  for (int64_t row = 0; row < input.rows; ++row) {
    const float reciprocal = 1 / divided.scale_inv.value(row, 0);
    for (int64_t column = 0; column < input.width; ++column) {
      const uint32_t multiplied = encode(e4m3, input.value(row, column) * reciprocal);
      differences += multiplied == divided.data.code(row, column) ? 0 : 1;
    }
  }
  EXPECT_GT(differences, 100);
}

TEST(Reference, TieDataTellsTheOrdersOfNvfp4Apart) {
  const Matrix input = make_input(fp32, usual_rows, usual_width, nvfp4, Values::ties, 1);
  const Scheme reciprocal = with(nvfp4, &Scheme::nvfp4_reciprocal, true);
  EXPECT_FALSE(same_codes(reference::quantize(input, nvfp4).scale_inv,
                          reference::quantize(input, reciprocal).scale_inv));
}

// The known answers that the generator's authors publish.
TEST(Reference, PhiloxGivesItsKnownAnswers) {
  using Words = std::array<uint32_t, 4>;
  EXPECT_EQ(reference::philox({}, {}), (Words{0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8}));
  EXPECT_EQ(reference::philox({~0U, ~0U, ~0U, ~0U}, {~0U, ~0U}),
            (Words{0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD}));
  EXPECT_EQ(
      reference::philox({0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344}, {0xA4093822, 0x299F31D0}),
      (Words{0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1}));
}

TEST(Reference, RandomBitsAreTheHalfWordsInOrder) {
  const reference::RandomBits bits{.state = {0x299F31D0A4093822, 0x85A008D3243F6A88}, .member = 3};
  Codes halves;
  for (int64_t k = 0; k < 8; ++k)
    halves.push_back(bits.at(0x03707344, int64_t{0x13198A2E} * 8 + k));
  EXPECT_EQ(halves, (Codes{0xFE09, 0xD16C, 0xCCEB, 0x94FD, 0xE420, 0x5001, 0x6EA1, 0x2412}));
}

TEST(Reference, StochasticRoundingAveragesToTheValueOverAllBits) {
  for (const float value :
       {0.0F, 0.01F, -0.3F, 0.5F, 1.26F, 1.999F, -2.0F, 2.7F, 4.1F, 5.9F, 6.0F}) {
    double sum = 0;
    for (int bits = 0; bits < 65536; ++bits)
      sum += decode(e2m1, reference::round_stochastically(value, bits));
    EXPECT_NEAR(sum / 65536, value, 0x1p-16);
  }
}

}  // namespace
}  // namespace tilecast::test
