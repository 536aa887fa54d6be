// Every option of a product, against the reference. Four neighbours in a list take the four
// variants on the emulator, so options that matter to the same code stand together.
#include "tests/gemm/sample.h"

namespace tilecast::test::products {
namespace {

constexpr auto column_major = TILECAST_SCALES_COLUMN_MAJOR;
constexpr auto group = TILECAST_RECIPE_PER_GROUP;
constexpr auto block = TILECAST_RECIPE_BLOCK_1X128;

const std::vector<NamedProduct> dense_products{
    {"Bf16", {.n = 256, .k = 256, .rows = {130}}},
    {"Fp16ToFp16", {.inputs = both_fp16, .epilogue = {.bias = fp16}, .output = {.dtype = fp16}}},
    {"Bf16ToFp32",
     {.inputs = {{.placement = {8, 24}}, {.placement = {8, 8}}},
      .n = 192,
      .k = 48,
      .epilogue = {.token_scales = fp16, .bias = fp32, .scalars = Scalars::shared},
      .output = {.dtype = fp32},
      .output_placement = {4, 12}}},
    {"UnscaledFp8ToUnalignedBf16", {.inputs = {{e4m3}, {e4m3}}, .output_placement = {1, 3}}},

    {"DeepSeek", {.inputs = deepseek, .n = 384, .k = 640, .rows = {150}}},
    {"DeepSeekWithShortBlocks",
     {.inputs = {{e4m3, Scaled::blocks}, {e4m3, Scaled::blocks, padded}},
      .n = 208,
      .k = 336,
      .output = {.dtype = fp32},
      .output_placement = {1, 1}}},
    {"DeepSeekToBlocks",
     {.inputs = {{e5m2, Scaled::blocks, padded, {16, 16}}, {e4m3, Scaled::blocks}},
      .n = 192,
      .epilogue = {.bias = bf16},
      .output = {.recipe = block, .layout = column_major}}},
    {"DeepSeekToGroups",
     {.inputs = deepseek,
      .n = 272,
      .epilogue = {.token_scales = fp32, .channel_scales = true},
      .output = {.recipe = group, .layout = padded, .power_of_two = true}}},

    {"PerTensorToPerTensor",
     {.inputs = fp8_per_tensor, .n = 144, .k = 576, .output = {.scale = 3.3F}}},
    {"PerRowToUnalignedE5m2",
     {.inputs = fp8_per_row,
      .output = {.dtype = e5m2},
      .keeps_scale_inv = false,
      .output_placement = {1, 1}}},
};

const std::vector<NamedProduct> batched_products{
    {"HostBf16",
     {.batches = Batches::host,
      .rows = {70, 0, 64, 3},
      .tile_size = 64,
      .ends_unpadded = true,
      .epilogue = {.bias = bf16, .scalars = Scalars::each_batch},
      .output_placement = {8, 16}}},
    {"HostRoutedPerTensor",
     {.inputs = {{e5m2, Scaled::tensor}, {e5m2, Scaled::batch}},
      .batches = Batches::host,
      .rows = {0, 17, 8, 1},
      .ends_unpadded = true,
      .routed_tokens = 19,
      .epilogue = {.token_scales = bf16, .channel_scales = true},
      .output = {.dtype = fp16}}},
    {"DeviceRoutedPerRow",
     {.inputs = {{e4m3, Scaled::row, column_major, {16, 32}}, {e5m2, Scaled::row}},
      .n = 144,
      .batches = Batches::device,
      .rows = {25, 0, 48},
      .tile_size = 24,
      .routed_tokens = 50,
      .output = {.recipe = group, .dtype = e5m2, .group_epsilon = 8},
      .output_placement = {3, 5},
      .scale_placement = {1, 2}}},
    {"DeviceFp16",
     {.inputs = both_fp16,
      .batches = Batches::device,
      .rows = {33, 5, 0},
      .tile_size = 16,
      .epilogue = {.token_scales = fp32, .channel_scales = true, .bias = fp16},
      .output = {.dtype = fp32}}},

    {"DeepSeekScalesFollowPaddedRows",
     {.inputs = deepseek,
      .n = 256,
      .k = 384,
      .batches = Batches::device,
      .rows = {129, 0, 7},
      .tile_size = 128,
      .spare_tiles = 1,
      .scales_follow = true,
      .output = groups_of_128}},
    {"DeepSeekScalesFollowSmallTiles",
     {.inputs = deepseek,
      .n = 192,
      .batches = Batches::device,
      .rows = {9, 20, 1},
      .scales_follow = true,
      .epilogue = {.scalars = Scalars::each_batch},
      .output =
          {.recipe = block, .layout = column_major, .power_of_two = true, .amax_epsilon = 8}}},
};

const std::vector<NamedProduct> gated_products{
    {"GptOss",
     {.n = 160,
      .batches = Batches::device,
      .rows = {70, 2, 0, 30},
      .tile_size = 64,
      .routed_tokens = 77,
      .epilogue = {.bias = bf16,
                   .swiglu = TILECAST_GATE_INTERLEAVED_GATE_FIRST,
                   .scalars = Scalars::gpt_oss}}},
    {"PerTensorInterleaved",
     {.inputs = fp8_per_tensor,
      .n = 272,
      .batches = Batches::host,
      .rows = {9, 16, 3},
      .tile_size = 16,
      .epilogue = {.token_scales = bf16,
                   .channel_scales = true,
                   .bias = fp32,
                   .swiglu = TILECAST_GATE_INTERLEAVED_UP_FIRST,
                   .scalars = Scalars::each_batch},
      .output = {.scale = 0.7F}}},
    {"Fp16Halves",
     {.inputs = both_fp16,
      .n = 48,
      .epilogue = {.bias = fp16, .swiglu = TILECAST_GATE_HALVES_UP_FIRST},
      .output = {.dtype = fp32}}},
    {"PerRowHalves",
     {.inputs = fp8_per_row,
      .n = 176,
      .batches = Batches::host,
      .rows = {11, 30},
      .tile_size = 32,
      .epilogue = {.swiglu = TILECAST_GATE_HALVES_GATE_FIRST, .scalars = Scalars::shared},
      .output = {.dtype = fp16},
      .output_placement = {1, 1}}},
};

using GemmOptions = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(GemmDense, GemmOptions, in_turn(dense_products), by_name);
INSTANTIATE_TEST_SUITE_P(GemmBatched, GemmOptions, in_turn(batched_products), by_name);
INSTANTIATE_TEST_SUITE_P(GemmGated, GemmOptions, in_turn(gated_products), by_name);

TEST_P(GemmOptions, MatchTheReference) {
  expect_correct_in_sampled_kernels(GetParam().product, GetParam().turn);
}

Product deepseek_fc1(tilecast_gate_layout layout, int32_t tile_size, const Scheme& output) {
  return {.inputs = deepseek,
          .batches = Batches::device,
          .rows = {tile_size + 3, 0, 5},
          .tile_size = tile_size,
          .routed_tokens = 41,
          .epilogue = {.bias = fp32, .swiglu = layout, .scalars = Scalars::each_batch},
          .output = output};
}

using GemmDeepSeekGates = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(
    , GemmDeepSeekGates,
    in_turn({
        {"HalvesToGroups", deepseek_fc1(TILECAST_GATE_HALVES_GATE_FIRST, 64, groups_of_128)},
        {"HalvesToBlocks", deepseek_fc1(TILECAST_GATE_HALVES_UP_FIRST, 16, {.recipe = block})},
        {"HalvesToBf16", deepseek_fc1(TILECAST_GATE_HALVES_UP_FIRST, 32, {.dtype = bf16})},
        {"InterleavedToGroups", deepseek_fc1(TILECAST_GATE_INTERLEAVED_UP_FIRST, 8, groups_of_128)},
        {"InterleavedToBf16",
         deepseek_fc1(TILECAST_GATE_INTERLEAVED_GATE_FIRST, 128, {.dtype = bf16})},
    }),
    by_name);

// Where 128 does not divide the width, the second half starts inside a block of weight scales.
TEST_P(GemmDeepSeekGates, FindTheirWeightScales) {
  Product product = GetParam().product;
  for (const Variant variant : variants(GetParam().turn)) {
    SharedKernels kernels(variant);
    for (const int64_t width : {200, 192, 72, 8, 256}) {
      if (width == 256 && !has_time_for_more_kernels()) continue;
      for (const bool exact : {true, false}) {
        product.n = 2 * width;
        product.exact = exact;
        EXPECT_TRUE(kernels.run_correctly(product));
      }
    }
  }
}

}  // namespace
}  // namespace tilecast::test::products
