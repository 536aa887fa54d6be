// Results worked out by hand, which the library and the reference must both give.
#include <algorithm>
#include <cmath>

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

/// Quantizes a matrix that starts with `values` and is otherwise zero.
void expect_block(const Scheme& scheme, const std::vector<float>& values, uint32_t scale,
                  const std::vector<uint8_t>& bytes) {
  Matrix input = Matrix::zeros(bf16, 1, usual_width);
  for (size_t index = 0; index < values.size(); ++index) input.set(0, index, values[index]);
  const QuantizeJob job({.scheme = scheme, .shape = {1, usual_width}}, input);
  ASSERT_TRUE(runs_exactly(job));
  std::vector<uint8_t> found = job.data.read().bytes();
  found.resize(bytes.size());
  EXPECT_EQ(found, bytes) << job.description;
  EXPECT_EQ(job.scale_inv.read().code(0, 0), scale) << job.description;
}

TEST(Examples, Mxfp8) {
  expect_block(mxfp8, {1, -2.5F, 0.375F, 7}, 0x79, {0x68, 0xF2, 0x5C, 0x7E});
  expect_block(mxfp8, {1, -2.5F, 0.375F, 7.5F}, 0x7A, {0x60, 0xEA, 0x54, 0x77});
}

TEST(Examples, FloorScalesSaturateWhereRoundedOnesDoNot) {
  expect_block(with(mxfp8, &Scheme::mx_floor, true), {1, -2.5F, 0.375F, 7.5F}, 0x79,
               {0x68, 0xF2, 0x5C, 0x7E});
  expect_block(with(mxfp4, &Scheme::mx_floor, true), {1, -3, 0.5F, 7.5F}, 0x7F, {0xD2, 0x71});
  expect_block(mxfp4, {1, -3, 0.5F, 7.5F}, 0x80, {0xB1, 0x60});
}

TEST(Examples, TheEndsOfE8m0ScaleLikeAnyOtherCode) {
  expect_block(mxfp8, {0x1p-127F, -0x1p-130F}, 0x00, {0x38, 0xA0});
  expect_block(mxfp8, {infinity, 0x1p127F, 1}, 0xFE, {0x7E, 0x38, 0x00});
  expect_block(with(mxfp4, &Scheme::mx_floor, true), {-infinity, 0x1p127F}, 0xFF, {0x2F});
}

TEST(Examples, Nvfp4) {
  const auto under = [](float amax) { return with(nvfp4, &Scheme::global_amax, amax); };
  expect_block(under(6), {6, -3, 0.25F, 0.75F, 1.25F, 2.5F, 5, -0.125F}, 0x7E,
               {0xD7, 0x20, 0x42, 0x86});
  expect_block(under(10), {3, -1, 0.5F, 2}, 0x70, {0xC7, 0x62});
}

TEST(Examples, Nvfp4ScalesSaturateAndUnderflow) {
  expect_block(nvfp4, {3e38F, -1e9F}, 0x7E, {0xF7});
  expect_block(nvfp4, {1e-10F, 0}, 0x00, {0x07});
}

TEST(Examples, E8m0SpansItsWholeRange) {
  Case c = usual_case(mxfp8);
  c.wide_dtype = fp32;
  Quantized input = make_quantized(usual_rows, usual_width, mxfp8, 1);
  std::ranges::fill(input.data.codes, reference::encode(e4m3, 1));
  std::ranges::copy(std::array{0, 254, 255}, input.scale_inv.codes.begin());
  const DequantizeJob job(c, input);
  ASSERT_TRUE(runs_exactly(job));
  const Matrix output = job.wide.read();
  EXPECT_EQ(output.value(0, 0), 0x1p-127F);
  EXPECT_EQ(output.value(0, 32), 0x1p127F);
  EXPECT_TRUE(std::isnan(output.value(0, 64)));
}

void expect_transform(uint16_t signs, const std::array<float, 16>& values, float amax) {
  Case c{.shape = {16, 1}, .amax = 0, .columnwise_amax = 0};
  c.scheme = {.dtype = bf16,
              .rowwise = false,
              .columnwise = Columnwise::transposed,
              .hadamard = true,
              .hadamard_signs = signs};
  Matrix input = Matrix::zeros(bf16, 16, 1);
  Matrix expected = Matrix::zeros(bf16, 1, 16);
  for (int k = 0; k < 16; ++k) {
    input.set(k, 0, static_cast<float>(k + 1));
    expected.set(0, k, values[k]);
  }
  const QuantizeJob job(c, input);
  EXPECT_TRUE(runs_exactly(job));
  EXPECT_TRUE(job.columnwise_data.holds(expected));
  EXPECT_TRUE(job.amax.holds(Matrix::scalar(16)));
  EXPECT_TRUE(job.columnwise_amax.holds(Matrix::scalar(amax)));
}

TEST(Examples, Hadamard) {
  expect_transform(0, {34, -2, -4, 0, -8, 0, 0, 0, -16}, 34);
  expect_transform(
      0xD7E8,
      {-15.5, -7.5, 7.5, -0.5, 7.5, -0.5, -15.5, 8.5, 8.5, 16.5, 1.5, 1.5, 1.5, -2.5, 10.5, -17.5},
      17.5);
}

TEST(Examples, Swizzle) {
  const std::array<std::array<int64_t, 3>, 6> rows_blocks_and_offsets{
      {{0, 3, 3}, {1, 0, 16}, {32, 0, 4}, {127, 3, 511}, {0, 4, 512}, {130, 5, 1569}}};
  Matrix input = Matrix::zeros(bf16, 131, 256);
  Matrix expected = Matrix::zeros(TILECAST_DTYPE_E8M0, 256, 8);
  int exponent = 0;
  for (const auto& [row, block, offset] : rows_blocks_and_offsets) {
    input.set(row, 32 * block, std::ldexp(256.0F, ++exponent));
    expected.codes[offset] = 127 + exponent;
  }
  const Scheme scheme = with(mxfp8, &Scheme::layout, TILECAST_SCALES_SWIZZLED_128X4);
  const QuantizeJob job({.scheme = scheme, .shape = {131, 256}}, input);
  EXPECT_TRUE(runs_exactly(job));
  EXPECT_TRUE(job.scale_inv.holds(expected));
}

}  // namespace
}  // namespace tilecast::test
