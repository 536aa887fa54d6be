// The sum of each token's rows, bit for bit.
#include <cmath>

#include "tests/moe/routes.h"
#include "tests/support/refusal.h"

namespace tilecast::test::experts {
namespace {

struct CombineProblem {
  int64_t tokens = 9;
  int64_t top_k = 8;
  int64_t width = 2048;
  tilecast_dtype input = bf16;
  tilecast_dtype weights = fp32;
  tilecast_dtype output = bf16;
  Placement placement = {};
  int32_t rows = 50;
};

/// Only the even rows are named. The others, and the weights of skipped slots, are NaN.
struct Sample {
  explicit Sample(const CombineProblem& p)
      : rows(Matrix::zeros(p.input, p.rows, p.width)),
        map(Matrix::zeros(int32, p.tokens, p.top_k)),
        weights(Matrix::zeros(p.weights, p.tokens, p.top_k)),
        sums(Matrix::zeros(p.output, p.tokens, p.width)) {
    Random random(p.width + p.top_k);
    const auto draw = [&] { return static_cast<float>(random.between(-99999, 99999)) / 30000; };
    for (int64_t i = 0; i < p.rows * p.width; ++i) {
      rows.set(i / p.width, i % p.width, i / p.width % 2 == 0 ? draw() : NAN);
    }
    for (int64_t token = 0; token < p.tokens; ++token) {
      std::vector<float> totals(p.width);
      for (int64_t slot = 0; slot < p.top_k; ++slot) {
        const bool skipped = p.rows == 0 || token == 1 || random.one_in(4);
        const int64_t row = skipped ? random.pick({-1, p.rows, INT32_MAX, INT32_MIN})
                                    : 2 * random.between(0, (p.rows - 1) / 2);
        map.code(token, slot) = static_cast<uint32_t>(row);
        weights.set(token, slot, skipped ? NAN : draw());
        for (int64_t j = 0; j < p.width && !skipped; ++j) {
          totals[j] = std::fma(weights.value(token, slot), rows.value(row, j), totals[j]);
        }
      }
      for (int64_t j = 0; j < p.width; ++j) sums.set(token, j, totals[j]);
    }
  }

  Matrix rows, map, weights, sums;
};

struct CombineCall {
  explicit CombineCall(const CombineProblem& p)
      : values(p),
        rows(DeviceMatrix::input(values.rows, p.placement)),
        map(DeviceMatrix::input(values.map, p.placement)),
        weights(DeviceMatrix::input(values.weights, p.placement)),
        output(DeviceMatrix::output(p.output, p.tokens, p.width, p.placement)) {}

  tilecast_status run() const {
    return tilecast_moe_combine(rows.tensor.handle(), map.tensor.handle(), weights.tensor.handle(),
                                output.tensor.handle(), nullptr, nullptr);
  }

  Sample values;
  Held rows, map, weights, output;
};

testing::AssertionResult combines_correctly(const CombineProblem& problem) {
  const CombineCall call(problem);
  check(call.run());
  return call.output.memory.holds(call.values.sums);
}

TEST(MoeCombine, SumsInSlotOrderAndSkipsWhatNamesNoRow) {
  EXPECT_TRUE(combines_correctly({}));
  EXPECT_TRUE(combines_correctly({.top_k = 4, .width = 2880, .weights = bf16}));
  EXPECT_TRUE(combines_correctly({.tokens = 300, .top_k = 1, .width = 16}));
  EXPECT_TRUE(combines_correctly({.top_k = 32, .width = 64, .input = fp16, .output = fp32}));
  EXPECT_TRUE(combines_correctly({.top_k = 6, .input = fp32, .weights = fp16, .output = fp16}));
}

TEST(MoeCombine, TakesAnyWidthAndStride) {
  EXPECT_TRUE(combines_correctly({.top_k = 3, .width = 46, .placement = {.offset = 1, .gap = 3}}));
  EXPECT_TRUE(combines_correctly({.placement = {.gap = 8}}));
}

TEST(MoeCombine, NoRowsGiveZerosAndNoTokensNothing) {
  EXPECT_TRUE(combines_correctly({.rows = 0}));
  EXPECT_TRUE(combines_correctly({.tokens = 0}));
}

TEST(MoeCombine, LargeJobsAreTheSame) {
  TILECAST_SKIP_WITHOUT_GPU();
  EXPECT_TRUE(combines_correctly({.tokens = 2100, .top_k = 2}));
  EXPECT_TRUE(combines_correctly({.tokens = 600, .width = 7168}));
}

TEST(MoeCombine, BadArgumentsAreRefused) {
  const auto expect_refused = [](Held CombineCall::* which, tilecast_dtype dtype,
                                 const std::vector<int64_t>& shape,
                                 std::initializer_list<std::string_view> words,
                                 tilecast_status status = TILECAST_ERROR_INVALID_ARGUMENT) {
    CombineCall call({.width = 64});
    Held& held = call.*which;
    held.tensor.set_data(held.memory.buffer().data, dtype, shape);
    EXPECT_TRUE(refused(call.run(), words, status));
    EXPECT_TRUE(call.output.memory.untouched());
  };
  expect_refused(&CombineCall::rows, e4m3, {50, 64}, {"tilecast_moe_combine", "rows.data is E4M3"});
  expect_refused(&CombineCall::rows, bf16, {50, 32}, {"output.data", "[9, 32]"});
  expect_refused(&CombineCall::map, int64, {9, 8}, {"inverse_map.data is INT64"});
  expect_refused(&CombineCall::map, int32, {2, 33}, {"top_k", "32"}, TILECAST_ERROR_UNSUPPORTED);
  expect_refused(&CombineCall::weights, fp32, {9, 4}, {"routing_weights.data", "[9, 8]"});
  expect_refused(&CombineCall::output, bf16, {8, 64}, {"output.data", "9 tokens"});
}

}  // namespace
}  // namespace tilecast::test::experts
