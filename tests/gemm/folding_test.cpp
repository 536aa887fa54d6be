// Repacked weights under scales of every size, each read out by a row with a single 1.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tests/gemm/repacked.h"
#include "tests/gemm/sample.h"

namespace tilecast::test::products::folding {
namespace {

/// Between the columns that are read. A ninth of them still has every block, and every place in
/// one.
int32_t step() { return on_gpu() ? 1 : 9; }

/// Has one-hot activations, and weights that a test then changes.
struct Readout {
  explicit Readout(const Inputs& inputs, bool exact = true)
      : product{.inputs = inputs,
                .n = 80,
                .k = 288,
                .rows = {288 / step()},
                .output = {.dtype = fp32},
                .repacked = true,
                .exact = exact},
        operands(product) {
    Matrix& hot = operands.activations.data;
    hot = Matrix::zeros(hot.dtype, hot.rows, hot.width);
    for (int64_t i = 0; i < hot.rows; ++i) hot.set(i, i * step(), 1);
    std::ranges::fill(operands.activations.scales.codes, reference::encode(fp32, 1));
  }

  Matrix& codes() { return operands.weights.data; }
  Matrix& scales() { return operands.weights.scales; }

  void set_scale(int64_t row, int64_t block, float value) {
    const bool exponent = scales().dtype == TILECAST_DTYPE_E8M0;
    scales().code(row, block) = !exponent ? reference::encode(scales().dtype, value)
                                : std::isfinite(value)
                                    ? std::clamp(std::ilogb(value), -127, 127) + 127
                                    : 0xFF;
  }

  /// Makes a row's scales powers of two, from 2^top down by as many as `binades`.
  void spread(int64_t row, int top, int binades) {
    for (int64_t block = 0; block < scales().width; ++block) {
      const int64_t turn = (row + block) % scales().width;
      const int64_t below = turn == 0 ? 0 : turn == 1 ? binades : random.between(0, binades);
      set_scale(row, block, std::ldexp(1.0F, top - static_cast<int>(below)));
    }
  }

  /// Each weight is within `error(row, weight)`. What is not finite spoils its row, and no other.
  testing::AssertionResult is_within(const auto& error) const {
    const Job job(product, operands);
    check(job.run());
    const Matrix output = job.read_output().data;
    for (int64_t row = 0; row < product.n; ++row) {
      for (int64_t i = 0; i < output.rows; ++i) {
        const double weight = job.expected.rows[i][row].value;
        const float found = output.value(i, row);
        const bool right = std::isfinite(weight)
                               ? std::fabs(found - weight) <= error(row, weight)
                               : !std::isfinite(found) && output.code(i, row) != ~0U;
        if (right) continue;
        return job.explained(testing::AssertionFailure()
                             << fmt::format("weight [{}, {}] is read as {}, not {}", row,
                                            i * step(), found, weight));
      }
    }
    return job.guards_intact();
  }
  testing::AssertionResult is_exact() const {
    return is_within([](int64_t, double) { return 0; });
  }

  Product product;
  Operands operands;
  Random random{1};
};

struct Pairing {
  std::string name;
  Inputs inputs;
  bool on_emulator;

  friend void PrintTo(const Pairing& pairing, std::ostream* stream) { *stream << pairing.name; }
};

std::vector<Pairing> pairings() {
  const std::vector<std::pair<std::string, Format>> all_weights{
      {"Mxfp4", mxfp4_weights},
      {"Nvfp4", {e2m1, Scaled::nvfp4}},
      {"Mxfp8", mxfp8_weights},
      {"Mxfp6", {e2m3, Scaled::mx}},
      {"Int4", integer_weights(int4, 128)},
      {"Uint4", integer_weights(uint4, 32, fp16)},
      {"WideUint4", integer_weights(uint4, 64, fp32)}};
  const std::array sampled{"Mxfp4ByRows", "Nvfp4ByFp16", "Mxfp8ByRows", "Int4ByBf16",
                           "Uint4ByGroups"};
  std::vector<Pairing> all;
  for (const auto& [first, weights] : all_weights) {
    for (const auto& [second, activations] : {std::pair{"Bf16", Format{bf16}},
                                              {"Fp16", {fp16}},
                                              {"Rows", fp8_rows},
                                              {"Groups", fp8_groups}}) {
      const std::string name = first + "By" + second;
      all.push_back({name, {activations, weights}, std::ranges::count(sampled, name) != 0});
    }
  }
  return all;
}

class GemmFolding : public testing::TestWithParam<Pairing> {
 protected:
  void SetUp() override {
    if (!GetParam().on_emulator && !has_time_for_more_kernels()) GTEST_SKIP() << "needs a GPU";
  }

  static bool has_fp32_range(const Matrix& scales) {
    return scales.dtype != e4m3 && scales.dtype != fp16;
  }

  static void expect_exact_over_any_span() {
    for (const int binades : {11, 12, 13, 16, 100}) {
      Readout readout(GetParam().inputs);
      if (binades == 100 && !has_fp32_range(readout.scales())) continue;
      for (int64_t row = 0; row < readout.product.n; ++row) {
        readout.spread(row, 7, row == 37 ? binades : 11);
      }
      EXPECT_TRUE(readout.is_exact()) << binades << " binades";
    }
  }

  static void expect_zeros_under_any_scale() {
    // Only the larger scales lift a row's largest, and so leave its other blocks far below.
    for (const bool smaller : {true, false}) {
      Readout readout(GetParam().inputs);
      Matrix& scales = readout.scales();
      const ScaledMatrix& weights = readout.operands.weights;
      const int64_t width = weights.block_size();
      const uint32_t sign = weights.data.dtype == e2m1 ? 8 : weights.data.dtype == e4m3 ? 0x80 : 0;
      Matrix any = Matrix::zeros(scales.dtype, 1, 1);
      for (int64_t row = 0; row < scales.rows; ++row) {
        readout.spread(row, 0, 2);
        for (int64_t block = row % 2; block < scales.width; block += 2) {
          do {
            randomize(any, readout.random);
          } while (!(std::fabs(any.value(0, 0)) <= (smaller ? 1 : 0x1p100F)));
          scales.code(row, block) = any.codes[0];
          const uint32_t zero =
              weights.zero_points.codes.empty() ? 0 : weights.zero_points.code(row, block);
          for (int64_t i = block * width; i < std::min((block + 1) * width, weights.data.width);
               ++i) {
            readout.codes().code(row, i) = zero | (i % 3 == 0 ? sign : 0);
          }
        }
      }
      EXPECT_TRUE(readout.is_exact()) << (smaller ? "smaller" : "any") << " scales of zeros";
    }
  }

  static void expect_exact_under_odd_scales() {
    for (const float scale : {0.0F, -2.0F, 0x1p-9F, 0x1p8F, 0x1p-24F, 0x1p15F, 0x1p-110F, 0x1p110F,
                              not_a_number, infinity}) {
      // In one block of a row, and in all of them.
      for (const bool everywhere : {false, true}) {
        Readout readout(GetParam().inputs);
        for (int64_t row = 0; row < readout.product.n; ++row) readout.spread(row, 0, 2);
        for (int64_t block = 0; block < readout.scales().width; ++block) {
          if (everywhere || block == 1) readout.set_scale(70, block, scale);
        }
        // E4M3 has no infinity, and its 448 is no power of two.
        if (readout.scales().value(70, 1) == 448) continue;
        EXPECT_TRUE(readout.is_exact()) << scale << (everywhere ? " everywhere" : " once");
      }
    }
  }

  static void expect_one_rounding() {
    Readout readout(GetParam().inputs, false);
    const Product& product = readout.product;
    Matrix& scales = readout.scales();
    const tilecast_dtype dtype = readout.codes().dtype;
    randomize(readout.codes(), readout.random);
    for (uint32_t& code : readout.codes().codes) {
      if (!std::isfinite(reference::decode(dtype, code))) code = 0;
    }
    std::vector<double> largest(product.n);
    for (int64_t row = 0; row < scales.rows; ++row) {
      for (int64_t block = 0; block < scales.width; ++block) {
        const auto significand = static_cast<float>(readout.random.between(1 << 20, (1 << 21) - 1));
        readout.set_scale(
            row, block,
            std::ldexp(significand, static_cast<int>(readout.random.between(-24, -14))));
        largest[row] = std::max<double>(largest[row], scales.value(row, block));
      }
    }
    // Far below the row's largest, weights become subnormal.
    const bool underflows = product.has_fp8_operands() &&
                            (weight_rounding(product) != 0 || dtype == e4m3 || dtype == e2m3);
    const double floor = underflows ? 0x1p-16 * reference::largest(dtype) : 0;
    EXPECT_TRUE(readout.is_within([&](int64_t row, double weight) {
      return (weight_rounding(product) + 0x1p-23) * std::fabs(weight) + floor * largest[row];
    }));
  }
};

INSTANTIATE_TEST_SUITE_P(, GemmFolding, testing::ValuesIn(pairings()), by_name);

// They share a kernel.
TEST_P(GemmFolding, IsExactForPowersOfTwoAndElseRoundsOnce) {
  expect_exact_over_any_span();
  expect_zeros_under_any_scale();
  expect_exact_under_odd_scales();
  expect_one_rounding();
}

}  // namespace
}  // namespace tilecast::test::products::folding
