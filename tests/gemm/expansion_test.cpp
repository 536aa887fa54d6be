// Every code of MX and NVFP4 weights under every scale, each read out by a row with a single 1.
#include <fmt/format.h>

#include <cmath>

#include "tests/gemm/sample.h"

namespace tilecast::test::products {
namespace {

constexpr int64_t depth = 64;
constexpr int64_t scale_count = 256;
/// Infinity and NaN spoil their whole sum, so each such code has a row to itself.
constexpr int64_t special_rows = 16;

int64_t code_count(tilecast_dtype dtype) { return dtype == e2m1 ? 16 : 256; }

Product readout(const Format& weights) {
  return {.inputs = {{bf16}, weights},
          .n = scale_count * reference::divide_up(code_count(weights.dtype), depth) + special_rows,
          .k = depth,
          .rows = {depth},
          .output = {.dtype = fp32},
          .exact = true};
}

bool fits_bf16(double value) {
  return std::fabs(value) <= reference::largest(bf16) &&
         reference::decode(bf16, reference::encode(bf16, static_cast<float>(value))) == value;
}

Operands every_code_and_scale(const Product& product) {
  Operands operands(product);
  operands.activations.data = Matrix::zeros(bf16, depth, depth);
  for (int64_t i = 0; i < depth; ++i) operands.activations.data.set(i, i, 1);

  Matrix& data = operands.weights.data;
  Matrix& scales = operands.weights.scales;
  const int64_t codes = code_count(data.dtype);
  int64_t row = 0;
  for (; row < product.n - special_rows; ++row) {
    std::fill_n(&scales.code(row, 0), scales.width, row % scale_count);
    const double scale = scales.value(row, 0);
    for (int64_t i = 0; i < depth; ++i) {
      // Adding the row takes each code through every place in a register.
      data.code(row, i) = (row / scale_count * depth + i + row) % codes;
      if (!std::isnan(scale) && !fits_bf16(scale * data.value(row, i))) data.code(row, i) = 0;
    }
  }
  for (uint32_t code = 0; code < codes; ++code) {
    if (!std::isfinite(reference::decode(data.dtype, code))) data.code(row++, code % depth) = code;
  }
  return operands;
}

testing::AssertionResult reads_out_exactly(const Job& job) {
  const Matrix output = job.read_output().data;
  const ScaledMatrix& weights = job.operands.weights;
  int64_t count = 0;
  std::string examples;
  for (int64_t j = 0; j < output.width; ++j) {
    for (int64_t i = 0; i < depth; ++i) {
      const double expected = job.expected.rows[i][j].value;
      const float actual = output.value(i, j);
      const bool written = output.code(i, j) != ~0U;
      if (std::isnan(expected) ? std::isnan(actual) && written : actual == expected) continue;
      if (++count > 8) continue;
      examples += fmt::format(
          "\n  code {:#x} under scale {:#x} at [{}, {}] gives {}, not {}", weights.data.code(j, i),
          weights.scales.code(j, i / block_width(weights.scales.dtype)), j, i, actual, expected);
    }
  }
  if (count == 0) return testing::AssertionSuccess();
  return job.explained(testing::AssertionFailure() << count << " are wrong" << examples);
}

using GemmExpansion = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(, GemmExpansion,
                         in_turn({
                             {"Mxfp4", readout(mxfp4_weights)},
                             {"Nvfp4", readout({e2m1, Scaled::nvfp4, swizzled_128x4})},
                             {"Mxfp8", readout(mxfp8_weights)},
                             {"Mxfp8E5m2", readout({e5m2, Scaled::mx, swizzled_128x4})},
                         }),
                         testing::PrintToStringParamName());

TEST_P(GemmExpansion, IsExactWhereverBf16HoldsTheProduct) {
  const Product& product = GetParam().product;
  Job job(product, every_code_and_scale(product));
  for (const Variant loop : variants(product, GetParam().turn)) {
    job.use(loop);
    job.blank_output();
    check(job.run());
    EXPECT_TRUE(reads_out_exactly(job));
  }
}

}  // namespace
}  // namespace tilecast::test::products
