// The loaders and the MMA loops sum over the range of k that the work template gives them.
#include "tests/gemm/sample.h"
#include "tests/runtime/process.h"

namespace tilecast::test::products {
namespace {

/// A row of activations has 3072 bytes, of which only the middle third is to count.
void run_middle_third(Product product) {
  product.k = product.inputs.activations.dtype == bf16 ? 1536 : 3072;
  product.exact = true;
  for (const auto loop : {TILECAST_MAIN_LOOP_HOPPER, TILECAST_MAIN_LOOP_PORTABLE}) {
    product.variant.loop = loop;
    Job job(product);
    job.use(product.variant, job.schedules().front() % splits_digit);
    auto& codes = job.operands.activations.data.codes;
    for (int64_t i = 0; i < std::ssize(codes); ++i) {
      if (i % product.k * 3 / product.k != 1) codes[i] = 0;
    }
    job.update_reference();
    EXPECT_TRUE(job.runs_correctly());
  }
}

const Scenario middle_thirds("middle_thirds", [] {
  run_middle_third({.inputs = both_bf16});
  run_middle_third({.inputs = deepseek});
  run_middle_third({.inputs = bf16_by_mxfp4,
                    .n = 128,
                    .batches = Batches::device,
                    .rows = {5, 11},
                    .routed_tokens = 9});
});

using GemmWork = ProcessTest;

TEST_F(GemmWork, ATileSumsOverItsRangeOfK) {
  wrap_compiler(R"(sed -i -e '/uint32_t k_begin(/s/return [^;]*/return 1024/' )"
                R"(-e '/uint32_t k_end(/s/return [^;]*/return 2048/' "$1")");
  const Outcome outcome = run(middle_thirds);
  EXPECT_EQ(outcome.status, 0) << outcome;
  EXPECT_EQ(outcome.compiles, 6) << outcome;
}

}  // namespace
}  // namespace tilecast::test::products
