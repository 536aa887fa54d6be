// Every activation in the epilogue, and adding into the output.
#include "tests/gemm/sample.h"
#include "tests/support/refusal.h"

namespace tilecast::test::products {
namespace {

using GemmActivations = testing::TestWithParam<tilecast_activation>;
INSTANTIATE_TEST_SUITE_P(, GemmActivations, testing::ValuesIn(reference::all_activations));

TEST_P(GemmActivations, MatchTheReferenceGatedOrNot) {
  const reference::Activation activation{GetParam(), 1.25, 2};
  const auto turn = static_cast<size_t>(GetParam());
  const Product gated{.inputs = turn % 2 == 0 ? deepseek : bf16_by_nvfp4,
                      .n = 256,
                      .k = 256,
                      .batches = Batches::device,
                      .rows = {9, 0, 20},
                      .tile_size = 16,
                      .routed_tokens = 13,
                      .epilogue = {.bias = bf16,
                                   .swiglu = static_cast<tilecast_gate_layout>(turn % 4),
                                   .activation = activation},
                      .output = turn % 3 == 0 ? groups_of_128 : Scheme{.dtype = bf16}};
  EXPECT_TRUE(Job(gated).runs_correctly());
  if (activation.always_gated()) return;
  EXPECT_TRUE(Job({.epilogue = {.bias = fp32, .activation = activation}, .output = {.dtype = fp32}})
                  .runs_correctly());
}

TEST(GemmActivation, OptionsThatDisagreeAreRefused) {
  const Epilogue gelu{.swiglu = TILECAST_GATE_HALVES_UP_FIRST,
                      .activation = {TILECAST_ACTIVATION_GELU}};
  Job both({.epilogue = gelu});
  both.config.set_int(TILECAST_CONFIG_SWIGLU, 1);
  EXPECT_TRUE(refused(both.run(), {"config.swiglu", "gelu"}));
  Job bare({.epilogue = gelu});
  bare.config.set_int(TILECAST_CONFIG_ACTIVATION, TILECAST_ACTIVATION_NONE);
  EXPECT_TRUE(refused(bare.run(), {"config.gated", "needs config.activation"}));
  Product numbered{.epilogue = gelu};
  numbered.epilogue.scalars = Scalars::gpt_oss;
  EXPECT_TRUE(refused(Job(numbered).run(), {"config.swiglu_limit", "is for SwiGLU"}));
}

using GemmAccumulation = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(, GemmAccumulation,
                         in_turn({{"Fp32", {.output = {.dtype = fp32}, .output_placement = {1, 3}}},
                                  {"StagedBf16",
                                   {.inputs = deepseek, .n = 256, .k = 256, .rows = {200}}},
                                  {"ExpertsToFp32",
                                   {.inputs = bf16_by_mxfp4,
                                    .k = 288,
                                    .batches = Batches::device,
                                    .rows = {70, 0, 3},
                                    .tile_size = 64,
                                    .output = {.dtype = fp32}}}}),
                         by_name);

TEST_P(GemmAccumulation, AddsEachResultOnce) {
  for (const Variant loop : main_loops()) {
    Product product = GetParam().product;
    product.variant = loop;
    product.exact = true;
    Job job(product);
    ASSERT_TRUE(job.runs_correctly());
    const Matrix once = job.read_output().data;
    job.config.set_int(TILECAST_CONFIG_ACCUMULATE, 1);
    check(job.run());
    for (size_t row = 0; row < job.expected.rows.size(); ++row) {
      for (size_t j = 0; j < job.expected.rows[row].size(); ++j) {
        Bounded& sum = job.expected.rows[row][j];
        sum.value += once.value(static_cast<int64_t>(row), static_cast<int64_t>(j));
        sum.error += 0x1p-24 * std::abs(sum.value);
      }
    }
    EXPECT_TRUE(job.matches_reference());
  }
}

TEST(GemmAccumulator, NeedsAPlainOutput) {
  Job job({.n = 128, .output = groups_of_128});
  job.config.set_int(TILECAST_CONFIG_ACCUMULATE, 1);
  EXPECT_TRUE(refused(job.run(), {"config.accumulate", "output.data", "E4M3"}));
}

}  // namespace
}  // namespace tilecast::test::products
