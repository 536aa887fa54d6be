// Products of MX and NVFP4 operands.
#include "tests/gemm/sample.h"
#include "tests/runtime/driver.h"

namespace tilecast::test::products {
namespace {

constexpr auto row_major = TILECAST_SCALES_ROW_MAJOR;

/// Batches whose scales start inside the tiles of every layout but 8x4.
Product experts(const Inputs& inputs, int32_t tile_size = 8) {
  return {.inputs = inputs,
          .n = 144,
          .k = 288,
          .batches = Batches::device,
          .rows = {tile_size + 3, 0, 5},
          .tile_size = tile_size,
          .spare_tiles = 1};
}

Product gated(Product product, tilecast_gate_layout layout) {
  product.routed_tokens = 21;
  product.epilogue = {.bias = fp32, .swiglu = layout, .scalars = Scalars::each_batch};
  return product;
}

using GemmMicroPairs = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(, GemmMicroPairs,
                         in_turn({
                             {"Mxfp8ByMxfp8", experts(both_mxfp8)},
                             {"Nvfp4ByNvfp4", experts(both_nvfp4)},
                             {"Bf16ByMxfp4", experts(bf16_by_mxfp4)},
                             {"Mxfp8ByMxfp4", experts(mxfp8_by_mxfp4)},
                             {"Bf16ByNvfp4", experts(bf16_by_nvfp4)},
                             {"Bf16ByMxfp6", experts({{bf16}, {e2m3, Scaled::mx}})},
                             {"Mxfp6ByMxfp6",
                              experts({{e2m3, Scaled::mx}, {e2m3, Scaled::mx, swizzled_128x4}})},
                         }),
                         by_name);

TEST_P(GemmMicroPairs, MatchTheReferenceInEachLoopAndRepeat) {
  for (const Variant loop : main_loops()) {
    Product product = GetParam().product;
    product.variant = loop;
    product.exact = true;
    ASSERT_TRUE(Job(product).runs_correctly());

    // Padding rows may change from call to call, so there are none.
    product.rows = {16, 0, 8};
    product.exact = false;
    const Job job(product);
    ASSERT_TRUE(job.runs_correctly());
    const Matrix first = job.read_output().data;
    for (int round = 0; round < (on_gpu() ? 5 : 1); ++round) {
      job.blank_output();
      check(job.run());
      EXPECT_TRUE(job.explained(same_codes(job.read_output().data, first)));
    }
  }
}

TEST_P(GemmMicroPairs, HaveOneOrientationWhateverIsAskedFor) {
  Call call(GetParam().product);
  for (const Variant loop : main_loops()) {
    call.use({loop.loop, TILECAST_ORIENTATION_CHANNELS_ON_M});
    const std::string spec = call.spec();
    call.use({loop.loop, TILECAST_ORIENTATION_TOKENS_ON_M});
    EXPECT_EQ(call.spec(), spec);
  }
}

// Neighbours take the two main loops on the emulator.
const std::vector<NamedProduct> varied_products{
    {"DenseMxfp4", {.inputs = bf16_by_mxfp4, .n = 272, .k = 672, .rows = {150}}},
    {"DenseNvfp4WithoutAmax",
     {.inputs = {{e2m1, Scaled::nvfp4, swizzled_128x4}, {e2m1, Scaled::nvfp4, padded}},
      .n = 144,
      .k = 352,
      .rows = {131},
      .output = {.dtype = fp32}}},
    {"StridedE5m2",
     {.inputs =
          {{e5m2, Scaled::mx, TILECAST_SCALES_PACKED_UE8M0, {16, 32}},
           {.dtype = e5m2, .scaled = Scaled::mx, .placement = {16, 48}, .scale_placement = {4, 2}}},
      .epilogue = {.token_scales = fp32, .channel_scales = true, .bias = fp16},
      .output = {.dtype = fp16}}},
    {"StridedHostBatches",
     {.inputs = {{e2m1, Scaled::mx, TILECAST_SCALES_COLUMN_MAJOR, {16, 16}},
                 {e2m1, Scaled::nvfp4, row_major, {16, 32}, Amax::one, false, {8, 6}}},
      .k = 160,
      .batches = Batches::host,
      .rows = {30, 0, 24, 3},
      .tile_size = 24,
      .ends_unpadded = true,
      .epilogue = {.token_scales = bf16, .scalars = Scalars::each_batch}}},
    {"InterleavedUpFirst", gated(experts(both_nvfp4, 128), TILECAST_GATE_INTERLEAVED_UP_FIRST)},
    {"HalvesUpFirst", gated(experts(mxfp8_by_mxfp4, 32), TILECAST_GATE_HALVES_UP_FIRST)},
    {"HalvesGateFirst", gated(experts(bf16_by_mxfp4, 64), TILECAST_GATE_HALVES_GATE_FIRST)},
    {"InterleavedGateFirst", gated(experts(both_mxfp8, 16), TILECAST_GATE_INTERLEAVED_GATE_FIRST)},
};

using GemmMicroOptions = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(, GemmMicroOptions, in_turn(varied_products), by_name);

TEST_P(GemmMicroOptions, MatchTheReference) {
  expect_correct_in_sampled_kernels(GetParam().product, GetParam().turn);
}

using GemmMicroScales = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(
    , GemmMicroScales,
    in_turn({
        {"Mxfp4", experts(bf16_by_mxfp4)},
        {"Nvfp4", experts(bf16_by_nvfp4)},
        {"Mxfp8", experts({{bf16}, mxfp8_weights})},
        {"Mxfp4Halves", gated(experts(bf16_by_mxfp4), TILECAST_GATE_HALVES_UP_FIRST)},
        {"Nvfp4Halves", gated(experts(bf16_by_nvfp4), TILECAST_GATE_HALVES_GATE_FIRST)},
    }),
    by_name);

// The scales' padding holds NaN. With k = 2880 a row has 90 scales, so rows start inside words.
TEST_P(GemmMicroScales, AreFoundInEveryLayout) {
  Product product = GetParam().product;
  Format& weights = product.inputs.weights;
  const int64_t shortest_block = weights.dtype == e2m1 ? 32 : 16;
  product.exact = true;
  for (const Variant loop : variants(product, GetParam().turn)) {
    SharedKernels kernels(loop);
    for (const auto layout : {swizzled_128x4, swizzled_8x4, padded, row_major}) {
      weights.layout = layout;
      weights.pads_each_batch = false;
      for (const auto& [n, k] : {std::pair<int64_t, int64_t>{144, shortest_block},
                                 {272, 96},
                                 {48, 2880},
                                 {80, 256},
                                 {80, 512 + shortest_block}}) {
        product.n = n;
        product.k = k;
        EXPECT_TRUE(kernels.run_correctly(product));
        weights.pads_each_batch = !weights.pads_each_batch;
      }
    }
  }
}

// Their groups take alternate slices, or are four. The last stage has one to four slices.
TEST(GemmMicroTiles, WithSixteenMultiplyingWarpsMatchTheReference) {
  if (!has_hopper_loop()) GTEST_SKIP() << "needs the Hopper loop";
  Product quantizing = gated(experts(bf16_by_mxfp4), TILECAST_GATE_INTERLEAVED_GATE_FIRST);
  quantizing.output = {.recipe = TILECAST_RECIPE_MXFP8, .dtype = e4m3};
  const std::pair<int64_t, Product> cases[] = {{12372104, experts(bf16_by_nvfp4)},
                                               {12381104, quantizing},
                                               {12581103, experts(bf16_by_mxfp4, 32)}};
  for (auto [schedule, product] : cases) {
    product.schedule = schedule;
    product.n = 576;
    for (const int64_t k : {32, 256, 864, 2560}) {
      product.k = k;
      EXPECT_TRUE(Job(product).runs_correctly());
    }
  }
}

TEST(GemmMicroActivations, MayHaveAnyScaleLayout) {
  for (const Inputs& inputs : {mxfp8_by_mxfp4, both_nvfp4}) {
    Product product = experts(inputs);
    product.n = 16;
    for (const auto layout : {row_major, padded, swizzled_8x4, swizzled_128x4}) {
      product.inputs.activations.layout = layout;
      EXPECT_TRUE(Job(product).runs_correctly());
    }
  }
}

TEST(GemmGptOss, BothProductsMatchTheReference) {
  // The emulator has time for few channels.
  const int64_t width = on_gpu() ? 2880 : 64;
  const Product fc2{.inputs = {{bf16}, {e2m1, Scaled::mx, row_major}},
                    .n = width,
                    .k = 2880,
                    .batches = Batches::device,
                    .rows = {9, 2},
                    .epilogue = {.bias = bf16}};
  Product fc1 = fc2;
  fc1.n = 2 * width;
  fc1.routed_tokens = 10;
  fc1.epilogue.swiglu = TILECAST_GATE_INTERLEAVED_GATE_FIRST;
  fc1.epilogue.scalars = Scalars::gpt_oss;
  for (const Product& product : {fc1, fc2}) {
    Job job(product);
    for (const Variant loop : variants(product, 0)) {
      job.use(loop);
      EXPECT_TRUE(job.runs_correctly());
    }
  }
}

TEST(GemmWorkspace, IsNeededOnlyForQuantizedActivations) {
  EXPECT_EQ(Call(experts(bf16_by_mxfp4)).workspace_size(), 0U);
  EXPECT_EQ(Call(experts(deepseek)).workspace_size(), 0U);
  const Product product = experts(both_nvfp4);
  const auto dequantized = static_cast<size_t>(2 * product.source_rows() * product.k);
  EXPECT_GE(Call(product).workspace_size(), dequantized);
  EXPECT_LT(Call(product).workspace_size(), dequantized + 1024);
}

TEST(GemmWorkspace, TheCallersSufficesAtAnyAddress) {
  for (const int64_t offset : {0, 1, 255}) {
    Job job(experts(both_nvfp4));
    const DeviceMatrix scratch = DeviceMatrix::output(
        TILECAST_DTYPE_UINT8, 1, static_cast<int64_t>(job.workspace_size()), {.offset = offset});
    Tensor workspace = make_tensor();
    workspace.set_slot(TILECAST_SLOT_DATA, scratch.buffer());
    job.config.set_tensor(TILECAST_CONFIG_WORKSPACE, workspace);
    EXPECT_TRUE(job.runs_correctly());
    EXPECT_FALSE(scratch.untouched());
    EXPECT_TRUE(scratch.holds(scratch.read()));
  }
}

TEST(GemmWorkspace, TheLibrarysWorksInAGraph) {
  TILECAST_SKIP_WITHOUT_GPU();
  const SideStream stream;
  const Job job(experts(both_nvfp4));
  const Graph graph(stream, [&] { check(job.run(stream.get())); });
  for (int round = 0; round < 2; ++round) {
    job.blank_output();
    graph.replay();
    EXPECT_TRUE(job.matches_reference());
  }
}

}  // namespace
}  // namespace tilecast::test::products
