// The reference against outside results and against values worked out from the definitions.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "tests/reference/quantize.h"
#include "tests/reference/scale_layouts.h"
#include "tests/support/cases.h"
#include "tests/support/golden.h"

namespace tilecast::test {
namespace {

using reference::decode;
using reference::encode;
using Codes = std::vector<uint32_t>;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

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
    const Quantized rowwise = reference::quantize(input, scheme);
    const Quantized columnwise = reference::quantize(input.transposed(), scheme);
    computed[name + ".data"] = rowwise.data;
    computed[name + ".scale_inv"] = rowwise.scale_inv;
    computed[name + ".col_data"] = columnwise.data;
    computed[name + ".col_scale_inv"] = columnwise.scale_inv;
    computed[name + ".amax"] = Matrix::scalar(amax);
    computed[name + ".scale"] =
        Matrix::scalar(scheme.scale.value_or(reference::current_scale(amax, scheme)));
  }
  for (const auto& [key, expected] : golden_) {
    if (key.starts_with("rht_")) continue;
    EXPECT_TRUE(same_codes(computed.at(key), expected)) << key;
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
  for (const tilecast_dtype dtype : {e4m3, e5m2, fp16, bf16}) {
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
  const Quantized result =
      reference::quantize(input, {.recipe = TILECAST_RECIPE_PER_GROUP, .group_size = 3});
  EXPECT_EQ(result.data.codes, (Codes{0x7E, 0xF2, 0xFE, 0x00, 0xFE, 0x80, 0x00}));
  EXPECT_TRUE(same_codes(result.scale_inv, row_of({0x1p-6F, infinity, 1e-10F / 448})));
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

}  // namespace
}  // namespace tilecast::test
