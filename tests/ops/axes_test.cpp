// Shapes that agree only in their counts. Null addresses are checked last, so a call whose shapes
// are sound is refused for its first address, and compiles nothing.
#include "tests/support/device.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

using Axes = std::vector<int64_t>;

Tensor shaped(const Axes& shape, tilecast_dtype dtype = TILECAST_DTYPE_BF16) {
  return std::move(make_tensor().set_data(nullptr, dtype, shape));
}

Tensor scaled(tilecast_recipe recipe, const Axes& shape, const Axes& scales,
              tilecast_scale_layout layout = TILECAST_SCALES_ROW_MAJOR) {
  Tensor tensor = make_tensor(recipe);
  tensor.set_attribute(TILECAST_TENSOR_SCALE_LAYOUT, layout)
      .set_data(nullptr, TILECAST_DTYPE_E4M3, shape);
  const tilecast_dtype dtype = tensor.plan_slot(TILECAST_SLOT_SCALE_INV).dtype;
  tensor.set_slot(TILECAST_SLOT_SCALE_INV, {nullptr, dtype, scales});
  return tensor;
}

testing::AssertionResult has_sound_shapes(tilecast_status status) {
  return refused(status, {"address is null"});
}

struct StackedScales {
  tilecast_recipe recipe;
  tilecast_scale_layout layout;
  Axes data;
  Axes scales;
  /// Null if the stack lies as one matrix's scales do.
  const char* refusal;
};

TEST(Axes, StackedScalesAreUsedOnlyWhereTheyLieAsOneMatrixs) {
  constexpr auto blocks = TILECAST_RECIPE_BLOCK_128X128;
  constexpr auto groups = TILECAST_RECIPE_PER_GROUP;
  constexpr auto mx = TILECAST_RECIPE_MXFP8;
  constexpr auto row_major = TILECAST_SCALES_ROW_MAJOR;
  constexpr auto swizzled = TILECAST_SCALES_SWIZZLED_128X4;
  constexpr const char* apart = "each of 2 matrices";
  for (const auto& [recipe, layout, data, scales, refusal] : std::vector<StackedScales>{
           {blocks, row_major, {2, 240, 128}, {2, 2, 1}, apart},
           {blocks, row_major, {480, 128}, {2, 2, 1}, apart},
           {blocks, TILECAST_SCALES_PADDED, {2, 240, 128}, {2, 2, 4}, apart},
           {blocks, row_major, {2, 240, 128}, {4, 1}, nullptr},
           {blocks, row_major, {2, 256, 128}, {2, 2, 1}, nullptr},
           {blocks, row_major, {512, 128}, {2, 2, 1}, nullptr},
           {blocks, row_major, {2, 384, 128}, {3, 2, 1}, "leading axes"},
           {mx, swizzled, {2, 80, 128}, {2, 128, 4}, apart},
           {mx, TILECAST_SCALES_PADDED, {2, 80, 128}, {2, 128, 4}, apart},
           {mx, TILECAST_SCALES_SWIZZLED_8X4, {2, 7, 128}, {2, 8, 4}, apart},
           {mx, swizzled, {2, 80, 128}, {256, 4}, nullptr},
           {mx, swizzled, {2, 80, 128}, {1, 256, 4}, nullptr},
           {mx, swizzled, {2, 128, 128}, {2, 128, 4}, nullptr},
           {groups, TILECAST_SCALES_COLUMN_MAJOR, {2, 2, 256}, {2, 1, 4}, apart},
           {groups, row_major, {2, 3, 256}, {3, 2, 2}, "leading axes"},
           {groups, row_major, {2, 3, 256}, {2, 3, 2}, nullptr},
           {groups, row_major, {2, 3, 256}, {6, 2}, nullptr}}) {
    SCOPED_TRACE(testing::PrintToString(data) + " " + testing::PrintToString(scales));
    const auto expect = [&](tilecast_status status) {
      EXPECT_TRUE(refusal != nullptr ? refused(status, {"scale_inv", refusal})
                                     : has_sound_shapes(status));
    };
    const Tensor values = shaped(data);
    const Tensor stack = scaled(recipe, data, scales, layout);
    Tensor flat = scaled(recipe, data, {0});
    flat.set_planned_slot(TILECAST_SLOT_SCALE_INV, nullptr);
    expect(tilecast_quantize(values.handle(), stack.handle(), nullptr, nullptr));
    expect(tilecast_dequantize(stack.handle(), values.handle(), nullptr));
    expect(tilecast_convert_scales(stack.handle(), flat.handle(), nullptr));
    expect(tilecast_convert_scales(flat.handle(), stack.handle(), nullptr));
  }
}

TEST(Axes, MatricesOfOneCallShareTheirLeadingAxes) {
  const Tensor input = shaped({2, 3, 64});
  const auto cast_to = [&](const Axes& shape) {
    return tilecast_quantize(input.handle(), shaped(shape).handle(), nullptr, nullptr);
  };
  EXPECT_TRUE(refused(cast_to({3, 2, 64}), {"output.data has shape [3, 2, 64]", "[2, 3, 64]"}));
  for (const Axes& shape : {Axes{2, 3, 64}, {6, 64}, {1, 2, 3, 1, 64}}) {
    EXPECT_TRUE(has_sound_shapes(cast_to(shape)));
  }
  const auto transpose_to = [&](const Axes& shape) {
    return tilecast_transpose(input.handle(), shaped(shape).handle(), nullptr, nullptr);
  };
  EXPECT_TRUE(refused(transpose_to({64, 3, 2}), {"[64, 3, 2]", "leading axes"}));
  EXPECT_TRUE(has_sound_shapes(transpose_to({64, 2, 3})));
}

TEST(Axes, AFusionsTensorsHaveTheirOwnShapes) {
  const Tensor input = shaped({2, 3, 64});
  const Tensor gamma = shaped({64});
  const auto with = [&](tilecast_config_option option, const Tensor& tensor) {
    Config config;
    config.set_int(TILECAST_CONFIG_NORM, TILECAST_NORM_LAYER)
        .set_tensor(TILECAST_CONFIG_GAMMA, gamma)
        .set_tensor(option, tensor);
    return tilecast_quantize(input.handle(), input.handle(), config.handle(), nullptr);
  };
  EXPECT_TRUE(refused(with(TILECAST_CONFIG_RESIDUAL, shaped({3, 2, 64})), {"config.residual"}));
  for (const auto option :
       {TILECAST_CONFIG_GAMMA, TILECAST_CONFIG_BETA, TILECAST_CONFIG_BIAS_GRADIENT}) {
    EXPECT_TRUE(refused(with(option, shaped({2, 32})), {"[2, 32]", "BF16 [64]"}));
  }
  EXPECT_TRUE(has_sound_shapes(with(TILECAST_CONFIG_BETA, shaped({1, 1, 64}))));
  for (const auto option : {TILECAST_CONFIG_MEAN, TILECAST_CONFIG_RSIGMA}) {
    EXPECT_TRUE(refused(with(option, shaped({3, 2}, TILECAST_DTYPE_FP32)), {"[3, 2]", "[6]"}));
    for (const Axes& shape : {Axes{6}, {2, 3}, {2, 3, 1}}) {
      EXPECT_TRUE(has_sound_shapes(with(option, shaped(shape, TILECAST_DTYPE_FP32))));
    }
  }
}

TEST(Axes, ConvertedScalesBelongToDataOfTheSameShape) {
  const Tensor input = scaled(TILECAST_RECIPE_BLOCK_128X128, {240, 128}, {2, 1});
  const Tensor output = scaled(TILECAST_RECIPE_BLOCK_128X128, {256, 128}, {2, 1});
  EXPECT_TRUE(refused(tilecast_convert_scales(input.handle(), output.handle(), nullptr),
                      {"output.data has shape [256, 128]", "[240, 128]"}));
}

}  // namespace
}  // namespace tilecast::test
