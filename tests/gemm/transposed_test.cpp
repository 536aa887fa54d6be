// 16-bit operands that lie with k as their rows.
#include "tests/gemm/sample.h"
#include "tests/support/refusal.h"

namespace tilecast::test::products::transposed {
namespace {

using GemmTransposed = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(, GemmTransposed,
                         in_turn({
                             {"Weights", {.n = 272, .transposed_weights = true}},
                             {"Activations",
                              {.inputs = both_fp16, .rows = {144}, .transposed_activations = true}},
                             {"BothWithBias",
                              {.n = 144,
                               .rows = {80},
                               .epilogue = {.bias = fp32},
                               .transposed_activations = true,
                               .transposed_weights = true}},
                             {"RoutedBatches",
                              {.batches = Batches::device,
                               .rows = {5, 0, 11},
                               .routed_tokens = 9,
                               .transposed_weights = true}},
                         }),
                         by_name);

TEST_P(GemmTransposed, MatchesTheReference) {
  expect_correct_in_sampled_kernels(GetParam().product, GetParam().turn);
}

TEST(GemmTransposedRefusals, NameTheirCause) {
  const auto run = [](const Product& product) { return Call(product).run(); };
  for (const Product& product : {Product{.inputs = fp8_per_tensor, .transposed_weights = true},
                                 {.n = 96,
                                  .epilogue = {.swiglu = TILECAST_GATE_HALVES_GATE_FIRST},
                                  .transposed_weights = true}}) {
    EXPECT_TRUE(refused(run(product), {"two BF16 or two FP16"}, TILECAST_ERROR_UNSUPPORTED));
  }
  EXPECT_TRUE(refused(run({.rows = {40}, .transposed_activations = true}), {"m", "16"}));
  EXPECT_TRUE(refused(run({.batches = Batches::host, .transposed_activations = true}),
                      {"needs tilecast_gemm"}));
  Call standard({});
  standard.config.set_int(TILECAST_CONFIG_TRANSPOSED_WEIGHTS, 1);
  EXPECT_TRUE(refused(standard.run(), {"transposed_weights", "k = 80"}));
}

}  // namespace
}  // namespace tilecast::test::products::transposed
