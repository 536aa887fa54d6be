// Sizes are run-time arguments, so a few kernels meet many of them.
#include <array>
#include <bit>

#include "tests/gemm/sample.h"

namespace tilecast::test::products {
namespace {

void expect_correct(SharedKernels& kernels, Product product) {
  product.exact = true;
  const testing::AssertionResult result = kernels.run_correctly(product);
  product.exact = false;
  EXPECT_TRUE(result ? kernels.run_correctly(product) : result);
}

using GemmShapes = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(, GemmShapes,
                         in_turn({
                             {"DeepSeek", {.inputs = deepseek}},
                             {"Bf16", {.inputs = both_bf16}},
                             {"PerRow", {.inputs = fp8_per_row}},
                         }),
                         testing::PrintToStringParamName());

// The longest k goes several times round any ring of stages.
TEST_P(GemmShapes, NeedOnlyBeMultiplesOf16) {
  constexpr std::array<std::array<int32_t, 3>, 8> shapes{{{65, 48, 576},
                                                          {1, 16, 16},
                                                          {1, 576, 48},
                                                          {7, 16, 2880},
                                                          {63, 80, 128},
                                                          {257, 48, 192},
                                                          {9, 2896, 16},
                                                          {3, 16, 7168}}};
  for (const Variant variant : variants(GetParam().turn)) {
    SharedKernels kernels(variant);
    Product product = GetParam().product;
    for (const auto& [m, n, k] : shapes) {
      product.rows = {m};
      product.n = n;
      product.k = k;
      expect_correct(kernels, product);
    }
  }
}

using GemmTileSizes = testing::TestWithParam<int32_t>;
INSTANTIATE_TEST_SUITE_P(, GemmTileSizes, testing::Values(8, 16, 24, 32, 64, 128, 192, 256),
                         testing::PrintToStringParamName());

TEST_P(GemmTileSizes, SetTheUnitOfPadding) {
  const int32_t size = GetParam();
  Product product{.inputs = deepseek,
                  .n = 48,
                  .k = 144,
                  .rows = {size + 1, 0, size, 1, size - 1},
                  .tile_size = size};
  Random random(size);
  for (const Variant variant : variants(std::bit_width(static_cast<uint32_t>(size)))) {
    SharedKernels kernels(variant);
    const bool routed = random.one_in(2);
    product.batches = routed ? Batches::device : Batches::host;
    product.ends_unpadded = !routed;
    product.routed_tokens = routed ? std::optional(100) : std::nullopt;
    expect_correct(kernels, product);
  }
}

std::vector<int32_t> drawn_rows(size_t batches, int32_t most) {
  Random random(batches);
  std::vector<int32_t> rows(batches);
  for (int32_t& count : rows) count = random.one_in(4) ? 0 : random.between(1, most);
  return rows;
}

TEST(GemmHostBatches, MayOutnumberWhatOneLaunchTakes) {
  Product product{.n = 16,
                  .k = 16,
                  .batches = Batches::host,
                  .rows = drawn_rows(1540, 10),
                  .routed_tokens = 30,
                  .epilogue = {.bias = fp32, .scalars = Scalars::each_batch},
                  .exact = true};
  // The second launch has nothing to do, and the third starts with an empty batch.
  std::fill(&product.rows[512], &product.rows[1025], 0);
  product.rows.back() = 9;
  for (const Variant variant : variants(1)) {
    EXPECT_TRUE(SharedKernels(variant).run_correctly(product));
  }
}

// Tiles outnumber any card's blocks several times, and the ring's place differs from tile to tile.
using GemmManyTiles = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(, GemmManyTiles,
                         in_turn({
                             {"DenseDeepSeek",
                              {.inputs = deepseek, .n = 2880, .k = 272, .rows = {2900}}},
                             {"DenseBf16", {.n = 4096, .k = 80, .rows = {2200}}},
                             {"Fc1InLargeTiles",
                              {.inputs = deepseek,
                               .n = 1536,
                               .k = 384,
                               .batches = Batches::device,
                               .rows = drawn_rows(24, 300),
                               .tile_size = 128,
                               .routed_tokens = 500,
                               .epilogue = {.swiglu = TILECAST_GATE_HALVES_GATE_FIRST},
                               .output = groups_of_128}},
                             {"Fc2InSmallTiles",
                              {.inputs = deepseek,
                               .n = 1024,
                               .k = 640,
                               .batches = Batches::device,
                               .rows = drawn_rows(24, 80),
                               .spare_tiles = 40}},
                             {"RoutedBf16",
                              {.n = 576,
                               .k = 208,
                               .batches = Batches::host,
                               .rows = drawn_rows(64, 200),
                               .tile_size = 64,
                               .routed_tokens = 700}},
                         }),
                         testing::PrintToStringParamName());

TEST_P(GemmManyTiles, KeepEachBlockGoing) {
  TILECAST_SKIP_WITHOUT_GPU();
  Product product = GetParam().product;
  product.exact = true;
  Job job(product);
  Random random(GetParam().turn);
  for (const Variant variant : variants(0)) {
    job.use(variant);
    const std::vector<int64_t> all = job.schedules();
    for (const int64_t schedule : {all.at(0), random.pick(all)}) {
      job.use(variant, schedule);
      EXPECT_TRUE(job.runs_correctly());
    }
  }
}

}  // namespace
}  // namespace tilecast::test::products
