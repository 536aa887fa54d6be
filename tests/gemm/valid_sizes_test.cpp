// Operands with NaN in their padding, against the reference for zeros there.
#include <gmock/gmock.h>

#include "tests/gemm/runner.h"
#include "tests/gemm/sample.h"
#include "tests/support/refusal.h"

namespace tilecast::test::products::valid_sizes {
namespace {

/// Sets all bits, which in floats is NaN, or else none.
void fill_where(Matrix& matrix, bool garbage, auto is_padding) {
  const uint32_t ones = ~0U >> (32 - tilecast_dtype_bits(matrix.dtype));
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t column = 0; column < matrix.width; ++column) {
      if (is_padding(row, column)) matrix.code(row, column) = garbage ? ones : 0;
    }
  }
}

Operands padded_operands(const Product& product, int64_t n, int64_t k, bool garbage) {
  const bool halves = product.epilogue.swiglu == TILECAST_GATE_HALVES_GATE_FIRST;
  const auto is_past_n = [&](int64_t row) {
    return halves ? row % (product.n / 2) >= n / 2 : row % product.n >= n;
  };
  Operands operands(product);
  for (ScaledMatrix* operand : {&operands.activations, &operands.weights}) {
    const bool weights = operand == &operands.weights;
    const Format& format = weights ? product.inputs.weights : product.inputs.activations;
    fill_where(operand->data, garbage, [&](int64_t row, int64_t column) {
      return column >= k || (weights && is_past_n(row));
    });
    if (!garbage || !(format.has_blocks() || format.has_row_blocks())) continue;
    fill_where(operand->scales, true, [&](int64_t row, int64_t block) {
      return block * operand->block_size() >= k ||
             (weights && format.has_row_blocks() && is_past_n(row));
    });
  }
  return operands;
}

struct PaddedJob : Job {
  PaddedJob(const Product& description, int64_t n, int64_t k)
      : Job(description, padded_operands(description, n, k, true)) {
    operands = padded_operands(product, n, k, false);
    update_reference();
  }
};

Product routed(Inputs inputs, Epilogue epilogue = {}, Scheme output = {.dtype = bf16}) {
  return {.inputs = inputs,
          .n = 256,
          .k = 512,
          .batches = Batches::device,
          .rows = {9, 0, 3},
          .routed_tokens = 7,
          .epilogue = epilogue,
          .output = output};
}

constexpr Epilogue gated{.bias = fp32, .swiglu = TILECAST_GATE_INTERLEAVED_UP_FIRST};

using GemmValidSizes = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(
    , GemmValidSizes,
    in_turn({
        {"Dense", {.n = 256, .k = 512, .rows = {5}, .epilogue = {.bias = fp32}}},
        {"Halves", routed(both_fp16, {.swiglu = TILECAST_GATE_HALVES_GATE_FIRST})},
        {"Requantized", routed(deepseek, gated, groups_of_128)},
        {"Dequantized", routed(mxfp8_by_mxfp4, gated)},
        {"Nvfp4", routed({{bf16}, {e2m1, Scaled::nvfp4}})},
        {"RepackedInTheCall", routed({{e4m3, Scaled::tensor}, mxfp4_weights}, gated)},
        {"Fp8Weights", routed({{bf16}, deepseek.weights})},
        {"Int4", routed({{bf16}, integer_weights(TILECAST_DTYPE_INT4, 64)})},
    }),
    by_name);

TEST_P(GemmValidSizes, LeaveOutThePadding) {
  PaddedJob job(GetParam().product, 150, 288);
  job.config.set_int(TILECAST_CONFIG_VALID_N, 150).set_int(TILECAST_CONFIG_VALID_K, 288);
  for (const Variant variant : variants(job.product, GetParam().turn)) {
    job.use(variant);
    EXPECT_TRUE(job.runs_correctly());
  }
}

TEST(GemmValidSizesRefusals, NameTheirCause) {
  const auto run = [](const Product& product, tilecast_config_option option, int64_t value) {
    Call call(product);
    call.config.set_int(option, value);
    return call.run();
  };
  constexpr auto n = TILECAST_CONFIG_VALID_N;
  constexpr auto k = TILECAST_CONFIG_VALID_K;
  EXPECT_TRUE(refused(run({}, n, 81), {"valid_n is 81", "n = 80"}));
  EXPECT_TRUE(refused(run({}, k, 288), {"valid_k is 288", "k = 272"}));
  EXPECT_TRUE(refused(run({}, k, 24), {"valid_k is 24", "multiple of 16"}));
  EXPECT_TRUE(refused(run(routed(bf16_by_mxfp4), k, 48), {"valid_k is 48", "multiple of 32"}));
  EXPECT_TRUE(refused(run(routed(both_bf16, gated), n, 7), {"valid_n is 7", "multiple of 2"}));
  for (const Product& product : {Product{.transposed_weights = true},
                                 {.inputs = bf16_by_mxfp4, .k = 64, .repacked = true}}) {
    EXPECT_TRUE(refused(run(product, k, 32), {"valid_k is set"}, TILECAST_ERROR_UNSUPPORTED));
  }
}

TEST(RunnerValidSizes, ReachEveryForm) {
  const Product product{.n = 96, .k = 128, .batches = Batches::host, .rows = {9, 3}};
  const PaddedJob job(product, 40, 80);
  const Pointers p(job);
  const BatchedGemmRunner runner(options_for({.staticBatch = true}));
  const auto& rows = product.rows;
  const auto check_and_blank = [&](const char* form) {
    EXPECT_TRUE(job.matches_reference()) << form;
    job.blank_output();
  };
  // As in TensorRT-LLM, validM cuts no batch short.
  runner.run(12, p.n, p.k, 1, 40, 80, rows, 0, 2, 0, p.a, nullptr, p.b, nullptr, nullptr, nullptr,
             nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, p.c, nullptr, nullptr, nullptr,
             nullptr, nullptr, nullptr, nullptr, nullptr, device(), -1);
  check_and_blank("general");
  runner.run(12, p.n, p.k, rows, p.a, nullptr, p.b, nullptr, p.c, nullptr, nullptr, nullptr,
             device(), -1, 12, 40, 80);
  check_and_blank("block-scaled");
  runner.run(12, p.n, p.k, rows, p.a, nullptr, p.b, nullptr, nullptr, nullptr, nullptr, nullptr,
             p.c, nullptr, nullptr, nullptr, device(), -1, 0, 40, 80);
  check_and_blank("with a bias");
  runner.run(12, p.n, p.k, rows, p.a, p.b, nullptr, nullptr, p.c, nullptr, nullptr, device(), -1,
             -1, 40, 80);
  check_and_blank("per-tensor");
}

TEST(RunnerValidSizes, ReachTheQueries) {
  const BatchedGemmRunner runner(options_for({}));
  const auto listed = [&](int32_t k, int32_t valid_m, int32_t valid_n, int32_t valid_k) {
    return runner.getValidConfigIndices(64, 512, k, {}, 64, 8, 8, valid_m, valid_n, valid_k);
  };
  EXPECT_EQ(listed(4096, 64, 512, 64), listed(64, 0, 0, 0));
  // The portable loop has one order for both.
  if (has_hopper_loop()) {
    EXPECT_NE(listed(4096, -1, -1, -1), listed(64, 0, 0, 0));
  }
  const int64_t index = runner.getDefaultValidConfigIndex(64, 512, 4096, {}, 64, 8, 8, 64, 500, 64);
  EXPECT_EQ(index, listed(4096, 64, 500, 64).front());
  for (const auto& [m, n, k, words] : {std::tuple{65, 0, 0, "validM is 65"},
                                       {0, 513, 0, "validN is 513"},
                                       {0, 0, 4112, "validK is 4112"},
                                       {0, 0, 72, "valid_k is 72"}}) {
    EXPECT_THAT([&] { return listed(4096, m, n, k); },
                testing::ThrowsMessage<Error>(testing::HasSubstr(words)));
    EXPECT_FALSE(runner.isValidConfigIndex(index, 64, 512, 4096, {}, 64, 8, 8, m, n, k));
  }
  EXPECT_TRUE(runner.isValidConfigIndex(index, 64, 512, 4096, {}, 64, 8, 8, 64, 500, 64));
}

}  // namespace
}  // namespace tilecast::test::products::valid_sizes
