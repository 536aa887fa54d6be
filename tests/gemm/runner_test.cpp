// BatchedGemmRunner, given the bare pointers of jobs that the reference then checks.
#include <gmock/gmock.h>

#include <algorithm>
#include <set>
#include <thread>

#include "tests/gemm/runner.h"

namespace tilecast::test::products {
namespace {

auto throws(const char* words) { return testing::ThrowsMessage<Error>(testing::HasSubstr(words)); }

const Product ten_tokens{
    .batches = Batches::device, .rows = {10, 5, 5}, .spare_tiles = 1, .routed_tokens = 10};
constexpr Options routed{.routeAct = true, .transposeMmaOutput = true};
constexpr Options static_deepseek{.dtypeA = Dtype::E4m3,
                                  .dtypeB = Dtype::E4m3,
                                  .dtypeC = Dtype::E4m3,
                                  .deepSeekFp8 = true,
                                  .staticBatch = true,
                                  .transposeMmaOutput = true,
                                  .tileSize = 16};

TEST(Runner, RoutesTheTenTokensOfTheManual) {
  constexpr int32_t x = 1 << 30;
  Operands operands(ten_tokens);
  operands.tables = {.tile_batches = {0, 0, 1, 2, x},
                     .tile_limits = {8, 10, 21, 29, x},
                     .live_tiles = 4,
                     .padded_rows = 32,
                     .route_map = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, x, x, x, x, x, x, 0, 2, 4, 6,
                                   8, x, x, x, 1, 3, 5, 7, 9, x, x, x, x, x, x, x, x, x, x, x}};
  const Job job(ten_tokens, operands);
  Pointers(job).run_general(BatchedGemmRunner(options_for(routed)));
  EXPECT_TRUE(job.matches_reference());
}

TEST(Runner, GathersActivatesAndRequantizesWithEveryArgument) {
  const Job job({.inputs = deepseek,
                 .n = 512,
                 .batches = Batches::device,
                 .rows = {10, 0, 3},
                 .routed_tokens = 7,
                 .scales_follow = true,
                 .epilogue = {.token_scales = bf16,
                              .channel_scales = true,
                              .bias = fp32,
                              .swiglu = TILECAST_GATE_INTERLEAVED_UP_FIRST,
                              .scalars = Scalars::each_batch},
                 .output = groups_of_128});
  // The runner's scales are not padded to 4 rows.
  const DeviceMatrix scales = DeviceMatrix::input(job.operands.activations.scales.transposed());
  Pointers pointers(job);
  pointers.sf_a = scales.buffer().data;
  pointers.run_general(BatchedGemmRunner(options_for({.dtypeA = Dtype::E4m3,
                                                      .dtypeB = Dtype::E4m3,
                                                      .dtypeC = Dtype::E4m3,
                                                      .deepSeekFp8 = true,
                                                      .fusedAct = true,
                                                      .routeAct = true,
                                                      .transposeMmaOutput = true,
                                                      .epilogueTileM = 64,
                                                      .dtypePerTokensSfA = Dtype::Bfloat16})));
  EXPECT_TRUE(job.matches_reference());
}

TEST(Runner, ReadsScalesAtTheStrideThatTheDeviceHolds) {
  const Job job({.inputs = deepseek,
                 .batches = Batches::device,
                 .rows = {70, 3},
                 .tile_size = 64,
                 .scales_follow = true});
  Pointers(job).run_general(BatchedGemmRunner(options_for(
      {.dtypeA = Dtype::E4m3, .dtypeB = Dtype::E4m3, .deepSeekFp8 = true, .tileSize = 64})));
  EXPECT_TRUE(job.matches_reference());
}

TEST(Runner, RunsTheBlockScaledFormWithTheConfigThatItIsGiven) {
  const Job job({.inputs = deepseek,
                 .n = 256,
                 .batches = Batches::host,
                 .rows = {17, 0, 5, 0},
                 .tile_size = 16,
                 .output = groups_of_128});
  const Pointers p(job);
  const std::vector<int32_t>& rows = job.product.rows;
  const BatchedGemmRunner runner(options_for(static_deepseek));
  const auto run = [&](int64_t index) {
    runner.run(0, p.n, p.k, rows, p.a, p.sf_a, p.b, p.sf_b, p.c, p.sf_c, nullptr, nullptr, device(),
               static_cast<int32_t>(index));
  };
  const std::vector<int64_t> indices = runner.getValidConfigIndices(0, p.n, p.k, rows, 0, 4, 0);
  for (const int64_t index : {indices.front(), indices.back()}) {
    job.blank_output();
    run(index);
    EXPECT_TRUE(job.matches_reference()) << "config " << index;
  }
  EXPECT_THAT([&] { run(0); }, throws("gemm_schedule is 0"));
}

TEST(Runner, RunsTheSwiGluForm) {
  const Product product{.inputs = both_fp16,
                        .batches = Batches::host,
                        .rows = {3, 12},
                        .epilogue = {.bias = fp32,
                                     .swiglu = TILECAST_GATE_HALVES_GATE_FIRST,
                                     .scalars = Scalars::each_batch},
                        .output = {.dtype = fp16}};
  Operands operands(product);
  operands.result_scale = operands.gate_scale = std::nullopt;
  const Job job(product, operands);
  const Pointers p(job);
  const BatchedGemmRunner runner(options_for({.dtypeA = Dtype::Fp16,
                                              .dtypeB = Dtype::Fp16,
                                              .dtypeC = Dtype::Fp16,
                                              .fusedAct = true,
                                              .staticBatch = true,
                                              .anyOrientation = true,
                                              .gateLayout = TILECAST_GATE_HALVES_GATE_FIRST,
                                              .mainLoop = TILECAST_MAIN_LOOP_PORTABLE}));
  runner.run(0, p.n, p.k, product.rows, p.a, nullptr, p.b, nullptr, p.bias, p.alpha, p.beta,
             p.limit, p.c, nullptr, nullptr, nullptr, device(), -1);
  EXPECT_TRUE(job.matches_reference());
}

TEST(Runner, RunsThePerTensorFormFromManyThreads) {
  // Transposed, dtypeA is the weights'.
  const BatchedGemmRunner runner(options_for({.dtypeA = Dtype::E4m3,
                                              .dtypeB = Dtype::E5m2,
                                              .dtypeC = Dtype::E4m3,
                                              .fusedAct = true,
                                              .staticBatch = true,
                                              .transposeMmaOutput = true}));
  std::vector<std::jthread> threads;
  for (const int32_t rows : {1, 9, 14}) {
    threads.emplace_back([&runner, rows] {
      const Product product{.inputs = {{e5m2}, {e4m3}},
                            .batches = Batches::host,
                            .rows = {rows, 16 - rows},
                            .epilogue = {.swiglu = TILECAST_GATE_INTERLEAVED_UP_FIRST,
                                         .scalars = Scalars::each_batch},
                            .output = {.dtype = e4m3},
                            .keeps_scale_inv = false};
      Operands operands(product);
      operands.alpha = operands.beta = operands.limit = std::nullopt;
      const Job job(product, operands);
      const Pointers p(job);
      EXPECT_NO_THROW(runner.run(0, p.n, p.k, product.rows, p.a, p.b, p.scale_c, p.scale_gate, p.c,
                                 nullptr, nullptr, device(), -1));
      EXPECT_TRUE(job.matches_reference());
    });
  }
}

TEST(Runner, QueriesAgreeAndCompileNothing) {
  const auto compiles = [] {
    int64_t count = 0;
    check(tilecast_get_counter(TILECAST_COUNTER_COMPILES, &count));
    return count;
  };
  const int64_t before = compiles();
  for (const int32_t tile_size : {8, 24, 128, 256}) {
    Options options = options_for(static_deepseek);
    options.staticBatch = false;
    options.fusedAct = options.routeAct = true;
    options.tileSize = tile_size;
    const BatchedGemmRunner runner(options);
    options.transposeMmaOutput = false;
    const BatchedGemmRunner untransposed(options);
    options.anyOrientation = true;
    const BatchedGemmRunner either(options);
    const std::vector<int64_t> passing = runner.getPassingConfigIndices();

    for (const auto [n, k, tiles] :
         {std::array{4096, 7168, 300}, {5760, 2880, 7}, {1536, 2048, 32}, {48, 192, 1}}) {
      SCOPED_TRACE(testing::Message() << "tile " << tile_size << ", n " << n);
      const std::vector<int64_t> valid = runner.getValidConfigIndices(0, n, k, {}, 64, 8, tiles);
      EXPECT_EQ(runner.getDefaultValidConfigIndex(0, n, k, {}, 64, 8, tiles), valid.front());
      for (const int32_t index : valid) {
        EXPECT_TRUE(std::ranges::binary_search(passing, index)) << index;
        EXPECT_TRUE(runner.isValidConfigIndex(index, 0, n, k, {}, 64, 8, tiles));
        EXPECT_FALSE(runner.isValidConfigIndex(index, 0, n + 8, k, {}, 64, 8, tiles));
        EXPECT_TRUE(either.isValidConfigIndex(index, 0, n, k, {}, 64, 8, tiles));
        EXPECT_FALSE(untransposed.isValidConfigIndex(index, 0, n, k, {}, 64, 8, tiles));
        EXPECT_EQ(runner.getWorkspaceSizeInBytes(0, n, k, {}, 64, 8, tiles, index), 0);
      }
    }
  }
  EXPECT_EQ(compiles(), before);
}

TEST(Runner, NamesEachConfig) {
  for (const Options& options :
       {routed, static_deepseek, {.dtypeB = Dtype::MxE2m1, .fusedAct = true, .tileSize = 128}}) {
    const BatchedGemmRunner runner(options_for(options));
    const std::vector<int64_t> passing = runner.getPassingConfigIndices();
    std::set<std::string> names;
    for (const int32_t index : passing) names.insert(runner.getKernelNameFromConfigIndex(index));
    EXPECT_EQ(names.size(), passing.size());
  }

  const BatchedGemmRunner runner(options_for(routed));
  const int32_t index = runner.getDefaultValidConfigIndex(0, 80, 272, {}, 10, 3, 5);
  Call call(ten_tokens);
  call.use({}, index);
  const std::string spec = call.spec();
  EXPECT_EQ(runner.getKernelNameFromConfigIndex(index),
            "gemm in=bf16 by=bf16 out=bf16" + spec.substr(spec.find(" loop=")));
  EXPECT_THAT([&] { return runner.getKernelNameFromConfigIndex(-1); }, throws("configIndex is -1"));
  EXPECT_THAT([&] { return runner.getKernelNameFromConfigIndex(0); }, throws("gemm_schedule is 0"));
}

TEST(Runner, RefusesOptionsThatNoKernelHas) {
  const auto expect = [](const Options& options, const char* words) {
    EXPECT_THAT([&] { return BatchedGemmRunner(options_for(options)); }, throws(words));
  };
  expect({.dtypeA = Dtype::MxE2m1}, "weights must be quantized");
  expect({.dtypeA = Dtype::E2m1, .dtypeB = Dtype::E5m2, .transposeMmaOutput = true},
         "no order for E5M2");
  expect({.dtypeC = Dtype::MxE4m3, .layoutOutSfC = TILECAST_SCALES_COLUMN_MAJOR}, "column-major");
  expect({.dtypeC = Dtype{8}}, "dtypeC is 8");
  expect({.dtypeA = Dtype::Fp32}, "activations.data is FP32");
  expect({.dtypeA = Dtype::Fp32, .transposeMmaOutput = true}, "weights.data is FP32");
  expect({.deepSeekFp8 = true}, "deepSeekFp8 is set");
  expect({.actType = ActType{1}, .fusedAct = true}, "actType");
  expect({.tileSize = 0}, "tile_size is 0");
  expect({.tileSize = 12}, "multiple of 8");
  expect({.dtypePerTokensSfA = Dtype::E4m3}, "token_scales.data is E4M3");
}

TEST(Runner, RefusesBadArguments) {
  const Job job(ten_tokens);
  const BatchedGemmRunner runner(options_for(routed));
  const auto expect = [&](auto field, auto value, const char* words) {
    Pointers pointers(job);
    pointers.*field = value;
    EXPECT_THAT([&] { pointers.run_general(runner); }, throws(words));
  };
  expect(&Pointers::batches, 0, "numBatches is 0");
  expect(&Pointers::tiles, 0, "maxNumCtasInBatchDim is 0");
  expect(&Pointers::tokens, 0, "with routeAct, numTokens is 0");
  expect(&Pointers::n, -16, "n is -16");
  expect(&Pointers::k, 24, "k must be a positive multiple of 16");
  expect(&Pointers::b, nullptr, "weights.data has shape [3, 80, 272], but its address is null");
  expect(&Pointers::route_map, nullptr, "routeMap is null");
  expect(&Pointers::padded_rows, nullptr, "totalNumPaddedTokens is null");
  expect(&Pointers::tile_batches, nullptr, "ctaIdxXyToBatchIdx is null");
  expect(&Pointers::tile_limits, nullptr, "ctaIdxXyToMnLimit is null");
  expect(&Pointers::live_tiles, nullptr, "numNonExitingCtas is null");

  const BatchedGemmRunner fixed(options_for(static_deepseek));
  EXPECT_THAT([&] { return fixed.getValidConfigIndices(0, 128, 128, {1, 2}, 0, 3, 0); },
              throws("batchedTokens has 2 entries"));
  EXPECT_THAT([&] { return fixed.getDefaultValidConfigIndex(0, 128, 128, {1, -2}, 0, 2, 0); },
              throws("batchedTokens is -2"));
  EXPECT_THAT([&] { return fixed.getWorkspaceSizeInBytes(0, 128, 128, {1}, 0, 1, 0, 0); },
              throws("gemm_schedule is 0"));
}

TEST(Runner, SucceedsWithNoTokens) {
  const Job job(ten_tokens);
  Pointers pointers(job);
  pointers.tokens = pointers.tiles = 0;
  pointers.a = pointers.c = nullptr;
  EXPECT_NO_THROW(pointers.run_general(BatchedGemmRunner(options_for({.anyOrientation = true}))));
}

}  // namespace
}  // namespace tilecast::test::products
