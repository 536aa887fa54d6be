// Products that quantize their results to MX or NVFP4.
#include <algorithm>

#include "tests/gemm/sample.h"
#include "tests/reference/quantize.h"
#include "tests/support/recipes.h"
#include "tests/support/refusal.h"

namespace tilecast::test::products {
namespace {

Scheme in_layout(const Scheme& scheme, tilecast_scale_layout layout) {
  return with(scheme, &Scheme::layout, layout);
}

Product fc1(const Inputs& inputs, int32_t tile_size, tilecast_gate_layout layout,
            const Scheme& output) {
  return {.inputs = inputs,
          .n = 288,
          .k = 160,
          .batches = Batches::device,
          .rows = {tile_size + 3, 0, 5},
          .tile_size = tile_size,
          .spare_tiles = 1,
          .routed_tokens = 21,
          .epilogue = {.bias = fp32, .swiglu = layout, .scalars = Scalars::each_batch},
          .output = output};
}

/// What the scalar quantizer makes of an exact product's results, with row-major scales.
Quantized quantized_results(const Product& product, const Expected& expected) {
  Matrix values = Matrix::zeros(fp32, product.output_rows(), product.width());
  for (int64_t row = 0; row < values.rows; ++row) {
    for (int64_t j = 0; j < std::ssize(expected.rows[row]); ++j) {
      values.set(row, j, static_cast<float>(expected.rows[row][j].value));
    }
  }
  return reference::quantize(values, in_layout(product.output, TILECAST_SCALES_ROW_MAJOR));
}

testing::AssertionResult has_the_quantizers_bytes(const Job& job) {
  Quantized wanted = quantized_results(job.product, job.expected);
  ScaledMatrix actual = job.read_output();
  for (int64_t row = 0; row < actual.data.rows; ++row) {
    if (job.expected.roles[row].kind == Role::real) continue;
    for (Matrix* matrix : {&actual.data, &actual.scales, &wanted.data, &wanted.scale_inv}) {
      std::fill_n(&matrix->code(row, 0), matrix->width, 0);
    }
  }
  if (auto result = same_codes(actual.scales, wanted.scale_inv); !result) {
    return job.explained(result << " (scales)");
  }
  return job.explained(same_codes(actual.data, wanted.data));
}

constexpr Inputs bf16_by_unscaled_nvfp4{{bf16}, {e2m1, Scaled::nvfp4, swizzled_128x4}};
constexpr Scheme floor_mxfp8{.recipe = TILECAST_RECIPE_MXFP8, .dtype = e5m2, .mx_floor = true};
constexpr Scheme floor_mxfp4{.recipe = TILECAST_RECIPE_MXFP4, .dtype = e2m1, .mx_floor = true};

// None has a global scale on its operands, which would round the results.
const std::vector<NamedProduct> quantizing_products{
    {"Bf16ToMxfp8", {.n = 272, .rows = {131}, .output = in_layout(mxfp8, swizzled_128x4)}},
    {"DeepSeekToMxfp8",
     fc1(deepseek, 16, TILECAST_GATE_HALVES_UP_FIRST, in_layout(mxfp8, swizzled_8x4))},
    {"Fp16ToUnalignedFloorMxfp8",
     {.inputs = both_fp16,
      .output = floor_mxfp8,
      .output_placement = {1, 3},
      .scale_placement = {1, 2}}},
    {"PerRowToMxfp8", fc1(fp8_per_row, 8, TILECAST_GATE_INTERLEAVED_UP_FIRST,
                          in_layout(mxfp8, TILECAST_SCALES_PADDED))},

    {"Bf16ToNvfp4",
     fc1(both_bf16, 8, TILECAST_GATE_HALVES_GATE_FIRST, in_layout(nvfp4, swizzled_8x4))},
    {"DeepSeekToUnalignedFloorMxfp4",
     {.inputs = deepseek, .output = floor_mxfp4, .output_placement = {1, 1}}},
    {"Nvfp4ToNvfp4", fc1(bf16_by_unscaled_nvfp4, 128, TILECAST_GATE_INTERLEAVED_UP_FIRST,
                         in_layout(nvfp4, swizzled_128x4))},
    {"Mxfp4ToMxfp4",
     {.inputs = bf16_by_mxfp4,
      .k = 96,
      .batches = Batches::host,
      .rows = {9, 0, 20},
      .ends_unpadded = true,
      .output = in_layout(mxfp4, TILECAST_SCALES_PADDED)}},
    {"Mxfp4ToMxfp8",
     fc1(mxfp8_by_mxfp4, 32, TILECAST_GATE_INTERLEAVED_GATE_FIRST, in_layout(mxfp8, swizzled_8x4))},
    {"Mxfp8ToUnscaledNvfp4",
     {.inputs = both_mxfp8,
      .n = 48,
      .epilogue = {.swiglu = TILECAST_GATE_HALVES_UP_FIRST, .scalars = Scalars::shared},
      .output = with(nvfp4, &Scheme::global_amax, std::nullopt)}},
    {"ToMxfp6", {.output = mxfp6}},
    {"Mxfp4ToGroups", fc1(bf16_by_mxfp4, 16, TILECAST_GATE_HALVES_UP_FIRST, groups_of_128)},
};

using GemmMicroOutputs = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(, GemmMicroOutputs, in_turn(quantizing_products),
                         testing::PrintToStringParamName());

TEST_P(GemmMicroOutputs, AreThoseOfTheQuantizer) {
  Product product = GetParam().product;
  Job ordinary(product);
  product.exact = true;
  Job exact(product);
  for (const Variant variant : variants(product, GetParam().turn)) {
    exact.use(variant);
    ordinary.use(variant);
    ASSERT_TRUE(exact.runs_correctly());
    EXPECT_TRUE(has_the_quantizers_bytes(exact));
    EXPECT_TRUE(ordinary.runs_correctly());
  }
}

TEST(GemmFp4Output, HasOneOrientationWhateverIsAskedFor) {
  Call call({.output = mxfp4});
  for (const Variant loop : main_loops()) {
    call.use({loop.loop, TILECAST_ORIENTATION_TOKENS_ON_M});
    const std::string spec = call.spec();
    call.use({loop.loop, TILECAST_ORIENTATION_CHANNELS_ON_M});
    EXPECT_EQ(call.spec(), spec);
  }
}

TEST(GemmNvfp4Output, FollowsTheOrderOfItsScales) {
  Product usual{.output = nvfp4, .exact = true};
  Product reciprocal = usual;
  reciprocal.output.nvfp4_reciprocal = true;
  const Expected results = multiply(usual, Operands(usual));
  // The orders round apart only at ties, which few global amaxes give.
  const auto orders_differ = [&](int amax) {
    usual.output.global_amax = reciprocal.output.global_amax = static_cast<float>(amax);
    return quantized_results(usual, results).scale_inv.codes !=
           quantized_results(reciprocal, results).scale_inv.codes;
  };
  int amax = 1;
  while (!orders_differ(amax)) ASSERT_LT(++amax, 1000);
  for (const Product& product : {usual, reciprocal}) {
    const Job job(product);
    ASSERT_TRUE(job.runs_correctly());
    EXPECT_TRUE(has_the_quantizers_bytes(job));
  }
}

TEST(GemmNvfp4Output, NeedsItsAmax) {
  Call call({.output = with(nvfp4, &Scheme::global_amax, std::nullopt)});
  call.config.set_int(TILECAST_CONFIG_NVFP4_PRESCALED, 0);
  EXPECT_TRUE(refused(call.run(), {"output.amax", "not set"}));
}

}  // namespace
}  // namespace tilecast::test::products
