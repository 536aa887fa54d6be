// What a product refuses. None of these compiles a kernel.
#include "tests/gemm/job.h"
#include "tests/support/refusal.h"

namespace tilecast::test::products {
namespace {

using Words = std::initializer_list<std::string_view>;
using Shape = std::vector<int64_t>;

constexpr tilecast_dtype int32 = TILECAST_DTYPE_INT32;
constexpr tilecast_slot scale_inv = TILECAST_SLOT_SCALE_INV;
constexpr tilecast_tensor_attribute recipe = TILECAST_TENSOR_RECIPE;
constexpr tilecast_tensor_attribute layout = TILECAST_TENSOR_SCALE_LAYOUT;
constexpr tilecast_dtype e8m0 = TILECAST_DTYPE_E8M0;
constexpr tilecast_recipe mxfp8 = TILECAST_RECIPE_MXFP8;
constexpr tilecast_recipe mxfp4 = TILECAST_RECIPE_MXFP4;
constexpr tilecast_recipe nvfp4 = TILECAST_RECIPE_NVFP4;

const Product dense;
const Product block_scaled{.inputs = deepseek, .n = 256, .output = groups_of_128};
const Product host_batches{.batches = Batches::host, .rows = {9, 0, 3}};
const Product device_batches{.batches = Batches::device, .rows = {9, 0, 3}};

/// A sound call with null addresses, for one statement to spoil.
class Spoilt : public Call {
 public:
  using Call::Call;

  Spoilt& data(Tensor Call::* tensor, tilecast_dtype dtype, const Shape& shape,
               int64_t stride = 0) {
    (this->*tensor).set_data(nullptr, dtype, shape, stride);
    return *this;
  }
  Spoilt& slot(Tensor Call::* tensor, tilecast_slot which, const Shape& shape,
               tilecast_dtype dtype = fp32, int64_t stride = 0) {
    (this->*tensor).set_slot(which, {nullptr, dtype, shape, stride});
    return *this;
  }
  Spoilt& attribute(Tensor Call::* tensor, tilecast_tensor_attribute which, int64_t value) {
    (this->*tensor).set_attribute(which, value);
    return *this;
  }
  Spoilt& option(tilecast_config_option which, int64_t value) {
    config.set_int(which, value);
    return *this;
  }
  Spoilt& option(tilecast_config_option which, tilecast_dtype dtype, const Shape& shape,
                 int64_t stride = 0) {
    config.set_tensor(which,
                      added_.emplace_back(make_tensor()).set_data(nullptr, dtype, shape, stride));
    return *this;
  }

  /// Gives a tensor a recipe with byte scales, in the shape that the quantizer writes.
  Spoilt& quantized(Tensor Call::* tensor, tilecast_recipe which, const Shape& shape,
                    tilecast_scale_layout order = TILECAST_SCALES_ROW_MAJOR) {
    data(tensor, which == mxfp8 ? e4m3 : e2m1, shape);
    attribute(tensor, recipe, which).attribute(tensor, layout, order);
    (this->*tensor).set_planned_slot(scale_inv, nullptr);
    return *this;
  }

  tilecast_status query() const {
    size_t bytes = 0;
    return tilecast_gemm_workspace_size(
        activations.handle(), weights.handle(), output.handle(),
        product.batches == Batches::host ? product.rows.data() : nullptr, config.handle(), &bytes);
  }
  testing::AssertionResult invalid(Words words) const { return refused(run(), words); }
  testing::AssertionResult unsupported(Words words) const {
    return refused(run(), words, TILECAST_ERROR_UNSUPPORTED);
  }

 private:
  std::vector<Tensor> added_;
};

constexpr auto a = &Call::activations;
constexpr auto w = &Call::weights;
constexpr auto out = &Call::output;

TEST(GemmRefusals, Dtypes) {
  EXPECT_TRUE(
      Spoilt(dense).data(a, fp32, {37, 272}).invalid({"tilecast_gemm: activations.data is FP32"}));
  EXPECT_TRUE(Spoilt(dense).data(w, fp16, {80, 272}).invalid({"FP16", "BF16 like"}));
  EXPECT_TRUE(Spoilt(dense).data(a, e4m3, {37, 272}).invalid({"weights.data is BF16", "E4M3"}));
  EXPECT_TRUE(Spoilt(dense).data(out, int32, {37, 80}).invalid({"output.data is INT32"}));
  EXPECT_TRUE(Spoilt(dense).attribute(w, recipe, TILECAST_RECIPE_PER_ROW).invalid({"no scales"}));
}

TEST(GemmRefusals, Shapes) {
  EXPECT_TRUE(Spoilt(dense).data(w, bf16, {72, 272}).invalid({"n must be", "16, not 72"}));
  EXPECT_TRUE(Spoilt(dense).data(w, bf16, {80, 0}).invalid({"k must be a positive"}));
  EXPECT_TRUE(Spoilt(dense).data(w, bf16, {1, 80, 272}).invalid({"tilecast_batched_gemm takes"}));
  EXPECT_TRUE(Spoilt(host_batches).data(w, bf16, {80, 272}).invalid({"tilecast_gemm takes"}));
  EXPECT_TRUE(Spoilt(host_batches).data(w, bf16, {0, 80, 272}).invalid({"at least one batch"}));
  EXPECT_TRUE(Spoilt(dense).data(a, bf16, {37, 256}).invalid({"[37, 256]", "k = 272"}));
  EXPECT_TRUE(Spoilt(dense).data(a, bf16, {37, 272}, 276).invalid({"row_stride 276", "16 bytes"}));
  EXPECT_TRUE(Spoilt(dense).data(out, bf16, {36, 80}).invalid({"[36, 80]", "37 rows"}));
  EXPECT_TRUE(Spoilt(dense).data(out, bf16, {37, 40}).invalid({"[37, 40]", "n = 80"}));
  EXPECT_TRUE(Spoilt(dense).option(TILECAST_CONFIG_SWIGLU, 1).invalid({"n / 2 = 40"}));
}

TEST(GemmRefusals, Limits) {
  constexpr int64_t extent = int64_t{1} << 24;
  constexpr int64_t rows = (int64_t{1} << 31) - 256;
  EXPECT_TRUE(Spoilt(dense).data(w, bf16, {extent + 16, 272}).unsupported({"n is over"}));
  EXPECT_TRUE(Spoilt(dense).data(w, bf16, {80, extent + 16}).unsupported({"k is over"}));
  EXPECT_TRUE(
      Spoilt(device_batches).data(w, bf16, {128, extent, 272}).unsupported({"batches * n"}));
  EXPECT_TRUE(Spoilt(dense).data(a, bf16, {rows, 272}).unsupported({"activations.data", "limit"}));
  EXPECT_TRUE(Spoilt(device_batches).data(out, bf16, {rows, 80}).unsupported({"output.data"}));
  EXPECT_EQ(Spoilt({.rows = {rows - 1}}).query(), TILECAST_OK);
  EXPECT_TRUE(refused(Spoilt({.n = extent, .rows = {rows - 1}}).query(), {"tiles", "limit"},
                      TILECAST_ERROR_UNSUPPORTED));
}

TEST(GemmRefusals, WhatOnlyTheQuantizerDoes) {
  for (const auto tensor : {a, w, out}) {
    EXPECT_TRUE(Spoilt(dense).attribute(tensor, TILECAST_TENSOR_MEMBERS, 2).invalid({"grouped"}));
    EXPECT_TRUE(Spoilt(block_scaled)
                    .attribute(tensor, layout, TILECAST_SCALES_PACKED_UE8M0)
                    .unsupported({"packed UE8M0"}));
    EXPECT_TRUE(Spoilt(block_scaled)
                    .slot(tensor, scale_inv, {3, 40}, TILECAST_DTYPE_E8M0)
                    .invalid({"E8M0", "FP32"}));
    Spoilt columnwise(dense);
    (columnwise.*tensor).clear_slot(TILECAST_SLOT_DATA);
    EXPECT_TRUE(columnwise.invalid({"data is not set"}));
    EXPECT_TRUE(columnwise.slot(tensor, TILECAST_SLOT_COLUMNWISE_DATA, {272, 37}, bf16)
                    .unsupported({"only", "columnwise_data"}));
  }
  EXPECT_TRUE(Spoilt(dense).slot(out, TILECAST_SLOT_AMAX, {1}).unsupported({"output.amax"}));
  EXPECT_TRUE(Spoilt(dense)
                  .slot(out, TILECAST_SLOT_COLUMNWISE_DATA, {80, 37}, bf16)
                  .unsupported({"output.columnwise_data"}));
  EXPECT_TRUE(Spoilt(dense).option(TILECAST_CONFIG_NOOP, fp32, {1}).unsupported({"config.noop"}));
  for (const auto& [option, name] : {std::pair{TILECAST_CONFIG_NORM, "config.norm"},
                                     {TILECAST_CONFIG_HADAMARD, "config.hadamard"},
                                     {TILECAST_CONFIG_STOCHASTIC_ROUNDING, "stochastic_rounding"},
                                     {TILECAST_CONFIG_CURRENT_SCALING, "current_scaling"}}) {
    EXPECT_TRUE(Spoilt({.output = {.dtype = e4m3}}).option(option, 1).unsupported({name}));
  }
  Spoilt clamped(block_scaled);
  clamped.config.set_float(TILECAST_CONFIG_FP8_MAX, 224);
  EXPECT_TRUE(clamped.unsupported({"fp8_max is 224"}));
  clamped.config.set_float(TILECAST_CONFIG_FP8_MAX, 448).set_float(TILECAST_CONFIG_FP8_MIN, -1);
  EXPECT_TRUE(clamped.unsupported({"fp8_min is -1"}));
}

TEST(GemmRefusals, Recipes) {
  for (const auto tensor : {a, w, out}) {
    EXPECT_TRUE(Spoilt(block_scaled)
                    .attribute(tensor, recipe, TILECAST_RECIPE_PER_ROW)
                    .unsupported({"per-row recipe", "1x128"}));
  }
  for (const auto tensor : {a, out}) {
    EXPECT_TRUE(Spoilt(block_scaled)
                    .attribute(tensor, TILECAST_TENSOR_GROUP_SIZE, 64)
                    .unsupported({"group_size 64", "128"}));
  }
  const Product per_row{.inputs = fp8_per_row};
  EXPECT_TRUE(Spoilt(per_row)
                  .option(TILECAST_CONFIG_TOKEN_SCALES, fp32, {37})
                  .invalid({"token_scales", "per-row"}));
  EXPECT_TRUE(Spoilt(per_row)
                  .option(TILECAST_CONFIG_CHANNEL_SCALES, fp32, {80})
                  .invalid({"channel_scales", "per-row"}));
  EXPECT_TRUE(Spoilt(per_row).slot(w, scale_inv, {80, 1}, fp32, 2).invalid({"adjacent"}));
}

TEST(GemmRefusals, ShapesOfScales) {
  EXPECT_TRUE(Spoilt(block_scaled).slot(a, scale_inv, {3, 36}).invalid({"[3, at least 37]"}));
  EXPECT_TRUE(Spoilt(block_scaled).slot(w, scale_inv, {3, 2}).invalid({"[3, 2]", "needs [2, 3]"}));
  EXPECT_TRUE(
      Spoilt(block_scaled).slot(out, scale_inv, {0}).invalid({"output.scale_inv is not set"}));
  EXPECT_EQ(Spoilt(block_scaled)
                .slot(a, scale_inv, {3, 37})
                .slot(out, scale_inv, {2, 37}, fp32, 39)
                .query(),
            TILECAST_OK);

  Spoilt ragged({.inputs = deepseek, .n = 192, .batches = Batches::host, .rows = {1, 2}});
  ragged.weights.set_planned_slot(scale_inv, nullptr);
  EXPECT_TRUE(ragged.invalid({"needs [4, 3]", "quantize each batch by itself"}));

  const Product follows{
      .inputs = deepseek, .batches = Batches::device, .rows = {9}, .scales_follow = true};
  EXPECT_TRUE(Spoilt(follows).slot(a, scale_inv, {95}).invalid({"room for [3, 32]"}));
  EXPECT_TRUE(Spoilt(follows).slot(a, scale_inv, {3, 32}, fp32, 36).invalid({"dense"}));
  EXPECT_EQ(Spoilt(follows).slot(a, scale_inv, {96}).query(), TILECAST_OK);

  const Product per_tensor{.inputs = fp8_per_tensor,
                           .batches = Batches::host,
                           .rows = {1, 2, 3},
                           .output = {.dtype = e4m3}};
  EXPECT_TRUE(Spoilt(per_tensor).slot(a, scale_inv, {3}).invalid({"one FP32"}));
  EXPECT_TRUE(Spoilt(per_tensor).slot(w, scale_inv, {2}).invalid({"FP32 [3]", "or [1]"}));
  EXPECT_TRUE(Spoilt(per_tensor).slot(out, TILECAST_SLOT_SCALE, {3}).invalid({"output.scale"}));
}

/// Three batches of 80 x 288, whose weights have `which` recipe.
Spoilt expanded(tilecast_recipe which, tilecast_scale_layout order = TILECAST_SCALES_ROW_MAJOR) {
  Spoilt call({.k = 288, .batches = Batches::host, .rows = {9, 0, 3}});
  call.quantized(w, which, {3, 80, 288}, order);
  return call;
}

TEST(GemmRefusals, PairsWithMxAndNvfp4) {
  end_without_fp8_mma();
  for (const tilecast_recipe which : {mxfp8, mxfp4, nvfp4}) {
    EXPECT_TRUE(Spoilt(dense)
                    .quantized(a, which, {37, 272})
                    .unsupported({"weights must be quantized", "is BF16"}));
    for (const tilecast_dtype dtype : {fp16, e4m3}) {
      EXPECT_EQ(expanded(which).data(a, dtype, {24, 288}).query(), TILECAST_OK);
    }
    EXPECT_TRUE(expanded(which).data(a, e5m2, {24, 288}).unsupported({"no order for E5M2"}));
    for (const tilecast_recipe other : {mxfp8, mxfp4, nvfp4}) {
      EXPECT_EQ(expanded(which).quantized(a, other, {24, 288}).query(), TILECAST_OK);
    }
  }
  EXPECT_TRUE(expanded(mxfp4).data(w, e4m3, {3, 80, 288}).invalid({"E2M1 in the MXFP4 recipe"}));
  EXPECT_TRUE(Spoilt(dense).data(w, e2m1, {80, 272}).invalid({"MX or NVFP4 recipe"}));
  EXPECT_TRUE(Spoilt(dense).data(out, e2m1, {37, 80}).invalid({"E2M1", "per-tensor recipe"}));
}

TEST(GemmRefusals, MxAndNvfp4Weights) {
  EXPECT_TRUE(Spoilt(dense).quantized(w, nvfp4, {80, 272}).invalid({"multiple of 32, not 272"}));
  for (const int64_t stride : {304, 319}) {
    EXPECT_TRUE(expanded(mxfp4).data(w, e2m1, {3, 80, 288}, stride).invalid({"16 bytes apart"}));
  }
  EXPECT_TRUE(expanded(mxfp4, TILECAST_SCALES_COLUMN_MAJOR).unsupported({"column-major"}));
  EXPECT_TRUE(expanded(mxfp8, TILECAST_SCALES_PACKED_UE8M0).unsupported({"packed UE8M0"}));
  EXPECT_TRUE(expanded(mxfp4).slot(w, scale_inv, {240, 8}, e8m0).invalid({"needs [240, 9]"}));
  EXPECT_TRUE(expanded(nvfp4).slot(w, scale_inv, {240, 18}, e8m0).invalid({"E8M0", "need E4M3"}));
  EXPECT_TRUE(expanded(nvfp4).slot(w, TILECAST_SLOT_AMAX, {2}).invalid({"weights.amax", "[3]"}));

  Spoilt swizzled = expanded(mxfp4, TILECAST_SCALES_SWIZZLED_128X4);
  EXPECT_TRUE(swizzled.slot(w, scale_inv, {240, 12}, e8m0).invalid({"256 rows", "[3, 128,"}));
  EXPECT_TRUE(swizzled.slot(w, scale_inv, {256, 12}, e8m0, 16).invalid({"must be dense"}));
  EXPECT_EQ(swizzled.slot(w, scale_inv, {3, 128, 12}, e8m0).query(), TILECAST_OK);
}

TEST(GemmRefusals, MxAndNvfp4Activations) {
  Spoilt call = expanded(mxfp4);
  call.quantized(a, nvfp4, {24, 288});
  EXPECT_TRUE(call.option(TILECAST_CONFIG_WORKSPACE, TILECAST_DTYPE_UINT8, {int64_t{19} * 288 * 2})
                  .invalid({"config.workspace.data has 10944 bytes", "needs 11136"}));
  EXPECT_TRUE(
      call.slot(a, scale_inv, {24, 9}, e4m3).invalid({"activations.scale_inv", "[24, 18]"}));
  EXPECT_TRUE(call.slot(a, TILECAST_SLOT_AMAX, {3}).invalid({"activations.amax", "one FP32"}));
}

TEST(GemmRefusals, MxAndNvfp4Outputs) {
  const auto writing = [](tilecast_recipe which,
                          tilecast_scale_layout order = TILECAST_SCALES_ROW_MAJOR) {
    Spoilt call(dense);
    call.quantized(out, which, {37, 80}, order);
    return call;
  };
  EXPECT_TRUE(writing(nvfp4, TILECAST_SCALES_COLUMN_MAJOR).unsupported({"output", "column-major"}));
  EXPECT_TRUE(writing(mxfp8, TILECAST_SCALES_PACKED_UE8M0).unsupported({"output", "packed UE8M0"}));
  EXPECT_TRUE(writing(mxfp8).slot(out, scale_inv, {37, 2}, e8m0).invalid({"needs [37, 3]"}));
  EXPECT_TRUE(writing(mxfp4).data(out, e2m1, {37, 80}, 81).invalid({"even", "81"}));
  EXPECT_TRUE(writing(mxfp4).slot(out, TILECAST_SLOT_AMAX, {1}).unsupported({"output.amax"}));
  EXPECT_TRUE(writing(nvfp4).slot(out, TILECAST_SLOT_AMAX, {2}).invalid({"output.amax"}));
  for (const auto& [option, name] : {std::pair{TILECAST_CONFIG_NVFP4_2D, "nvfp4_2d"},
                                     {TILECAST_CONFIG_STOCHASTIC_ROUNDING, "stochastic_rounding"},
                                     {TILECAST_CONFIG_CURRENT_SCALING, "give output.amax"}}) {
    EXPECT_TRUE(writing(nvfp4).option(option, 1).unsupported({name}));
  }
}

TEST(GemmRefusals, Epilogue) {
  Product gated = host_batches;
  gated.epilogue.swiglu = TILECAST_GATE_HALVES_UP_FIRST;
  EXPECT_TRUE(Spoilt(gated)
                  .option(TILECAST_CONFIG_TOKEN_SCALES, bf16, {12})
                  .invalid({"token_scales", "BF16 [24]"}));
  EXPECT_TRUE(Spoilt(gated)
                  .option(TILECAST_CONFIG_CHANNEL_SCALES, bf16, {3, 80})
                  .invalid({"channel_scales", "FP32 [3, 80]"}));
  EXPECT_TRUE(
      Spoilt(gated).option(TILECAST_CONFIG_BIAS, fp32, {3, 40}).invalid({"bias", "[3, 80]"}));
  EXPECT_TRUE(Spoilt(gated).option(TILECAST_CONFIG_BIAS, e4m3, {3, 80}).invalid({"bias", "E4M3"}));
  EXPECT_TRUE(Spoilt(gated).option(TILECAST_CONFIG_BIAS, fp32, {3, 80}, 96).invalid({"dense"}));
  for (const auto& [option, name] : {std::pair{TILECAST_CONFIG_SWIGLU_LIMIT, "swiglu_limit"},
                                     {TILECAST_CONFIG_GATE_SCALE, "gate_scale"},
                                     {TILECAST_CONFIG_SWIGLU_ALPHA, "swiglu_alpha"},
                                     {TILECAST_CONFIG_SWIGLU_BETA, "swiglu_beta"},
                                     {TILECAST_CONFIG_RESULT_SCALE, "result_scale"}}) {
    EXPECT_TRUE(Spoilt(gated).option(option, fp32, {2}).invalid({name, "each batch"}));
    EXPECT_TRUE(Spoilt(gated).option(option, bf16, {3}).invalid({name, "FP32"}));
  }
}

TEST(GemmRefusals, Batches) {
  Spoilt negative(host_batches);
  negative.product.rows[1] = -1;
  EXPECT_TRUE(negative.invalid({"batch_rows[1] is -1"}));
  EXPECT_TRUE(Spoilt(host_batches).data(out, bf16, {18, 80}).invalid({"output.data has 18", "19"}));
  EXPECT_TRUE(Spoilt(host_batches).data(a, bf16, {18, 272}).invalid({"activations.data has 18"}));
  EXPECT_EQ(Spoilt(host_batches).data(a, bf16, {19, 272}).data(out, bf16, {19, 80}).query(),
            TILECAST_OK);
  EXPECT_TRUE(Spoilt(host_batches)
                  .option(TILECAST_CONFIG_ROUTE_MAP, int32, {18})
                  .invalid({"route_map", "19"}));
  EXPECT_TRUE(Spoilt(device_batches)
                  .option(TILECAST_CONFIG_ROUTE_MAP, int32, {39})
                  .invalid({"route_map", "40"}));
  EXPECT_TRUE(Spoilt(device_batches)
                  .option(TILECAST_CONFIG_TILE_LIMITS, int32, {4})
                  .invalid({"tile_limits", "INT32 [5]"}));
  for (const auto& [option, name] : {std::pair{TILECAST_CONFIG_TILE_BATCHES, "tile_batches"},
                                     {TILECAST_CONFIG_TILE_LIMITS, "tile_limits"},
                                     {TILECAST_CONFIG_LIVE_TILES, "live_tiles"},
                                     {TILECAST_CONFIG_PADDED_ROWS, "padded_rows"}}) {
    Spoilt call(device_batches);
    EXPECT_TRUE(call.option(option, TILECAST_DTYPE_INT64, {5}).invalid({name, "INT32"}));
    check(tilecast_config_set_tensor(call.config.handle(), option, nullptr));
    EXPECT_TRUE(call.invalid({name, "is not set", "null batch_rows"}));
  }
}

TEST(GemmRefusals, TablesThatDoNotFitTheMatrices) {
  EXPECT_TRUE(Spoilt(device_batches).data(out, bf16, {39, 80}).invalid({"has 39 rows", "5 tiles"}));
  EXPECT_TRUE(Spoilt(device_batches)
                  .data(a, bf16, {12, 272})
                  .invalid({"activations.data has 12 rows", "config.route_map"}));
  Product routed = device_batches;
  routed.routed_tokens = 12;
  routed.tile_size = 16;
  EXPECT_EQ(Spoilt(routed).query(), TILECAST_OK);
  EXPECT_TRUE(Spoilt(routed)
                  .option(TILECAST_CONFIG_TILE_SIZE, 8)
                  .invalid({"config.route_map", "config.tile_size = 8"}));
}

TEST(GemmRefusals, OperandsWithOnlyTheRightCountOfElements) {
  for (const auto option : {TILECAST_CONFIG_BIAS, TILECAST_CONFIG_CHANNEL_SCALES}) {
    for (const Shape& shape : {Shape{80, 3}, {240}, {6, 40}}) {
      EXPECT_TRUE(Spoilt(host_batches).option(option, fp32, shape).invalid({"FP32 [3, 80]"}));
    }
    EXPECT_EQ(Spoilt(host_batches).option(option, fp32, {3, 1, 80}).query(), TILECAST_OK);
    EXPECT_TRUE(Spoilt(dense).option(option, fp32, {2, 40}).invalid({"FP32 [80]"}));
  }
  EXPECT_EQ(Spoilt(dense).option(TILECAST_CONFIG_CHANNEL_SCALES, fp32, {80, 1}).query(),
            TILECAST_OK);
  EXPECT_TRUE(Spoilt(dense).option(TILECAST_CONFIG_BIAS, fp32, {80, 1}).invalid({"last axis"}));
  EXPECT_TRUE(Spoilt({.batches = Batches::host, .rows = {1, 1, 1, 1}})
                  .option(TILECAST_CONFIG_RESULT_SCALE, fp32, {2, 2})
                  .invalid({"result_scale", "FP32 [4]"}));

  Spoilt tokens({.rows = {6}});
  tokens.data(a, bf16, {2, 3, 272});
  EXPECT_EQ(tokens.option(TILECAST_CONFIG_TOKEN_SCALES, fp32, {2, 3}).query(), TILECAST_OK);
  EXPECT_TRUE(tokens.option(TILECAST_CONFIG_TOKEN_SCALES, fp32, {3, 2}).invalid({"token_scales"}));
  EXPECT_TRUE(tokens.data(out, bf16, {3, 2, 80}).invalid({"output.data", "leading axes"}));

  Spoilt per_row({.inputs = fp8_per_row, .batches = Batches::host, .rows = {9, 0, 3}});
  for (const Shape& shape : {Shape{240}, {240, 1}, {3, 80}, {3, 80, 1}}) {
    EXPECT_EQ(per_row.slot(w, scale_inv, shape).query(), TILECAST_OK);
  }
  for (const Shape& shape : {Shape{80, 3}, {80, 3, 1}}) {
    EXPECT_TRUE(per_row.slot(w, scale_inv, shape).invalid({"weights.scale_inv"}));
  }
}

TEST(GemmRefusals, BlockScalesThatMayBeOneMatrixs) {
  Spoilt call({.inputs = deepseek, .n = 240, .batches = Batches::host, .rows = {1, 2}});
  EXPECT_EQ(call.query(), TILECAST_OK);
  for (const Shape& shape : {Shape{4, 3}, {1, 4, 3}, {4, 1, 3}}) {
    EXPECT_TRUE(call.slot(w, scale_inv, shape).invalid({"weights.scale_inv", "[2, 2, 3]"}));
  }
  call.attribute(w, layout, TILECAST_SCALES_COLUMN_MAJOR);
  EXPECT_TRUE(call.slot(w, scale_inv, {3, 4}).invalid({"[2, 2, 3], row-major or padded"}));

  // As one matrix these would have three rows.
  Spoilt apart({.inputs = deepseek, .n = 192, .batches = Batches::host, .rows = {1, 2}});
  EXPECT_EQ(apart.slot(w, scale_inv, {4, 3}).query(), TILECAST_OK);
}

TEST(GemmRefusals, ByteScalesThatHideTheirPadding) {
  for (const auto order : {TILECAST_SCALES_PADDED, TILECAST_SCALES_SWIZZLED_128X4}) {
    Spoilt call({.k = 128, .batches = Batches::host, .rows = {1, 2}});
    call.quantized(w, mxfp8, {2, 80, 128}, order);
    EXPECT_EQ(call.weights.slot(scale_inv).extents(), (Shape{1, 256, 4}));
    EXPECT_EQ(call.query(), TILECAST_OK);
    EXPECT_TRUE(call.slot(w, scale_inv, {256, 4}, e8m0).invalid({"[2, 128, 4]", "[1, 256, 4]"}));
    EXPECT_EQ(call.slot(w, scale_inv, {2, 128, 4}, e8m0).query(), TILECAST_OK);

    for (const auto tensor : {a, out}) {
      Spoilt stacked({.n = 128, .k = 128, .rows = {160}});
      stacked.quantized(w, mxfp8, {128, 128}).quantized(tensor, mxfp8, {2, 80, 128}, order);
      EXPECT_EQ(stacked.query(), TILECAST_OK);
      EXPECT_TRUE(stacked.slot(tensor, scale_inv, {2, 128, 4}, e8m0).invalid({"each of 2"}));
    }
  }
}

TEST(GemmRefusals, OptionsOutOfRange) {
  const Config config;
  const auto set = [&](tilecast_config_option option, int64_t value) {
    return tilecast_config_set_int(config.handle(), option, value);
  };
  EXPECT_TRUE(refused(set(TILECAST_CONFIG_TILE_SIZE, 264), {"tile_size is 264", "8 to 256"}));
  EXPECT_TRUE(refused(set(TILECAST_CONFIG_TILE_SIZE, 20), {"multiple of 8"}));
  EXPECT_TRUE(refused(set(TILECAST_CONFIG_GATE_LAYOUT, 4), {"gate_layout is 4"}));
  EXPECT_TRUE(refused(set(TILECAST_CONFIG_MAIN_LOOP, 3), {"main_loop is 3"}));
  EXPECT_TRUE(refused(set(TILECAST_CONFIG_ORIENTATION, 3), {"orientation is 3"}));
  EXPECT_TRUE(refused(set(TILECAST_CONFIG_GEMM_SCHEDULE, -2), {"gemm_schedule is -2"}));
}

TEST(GemmRefusals, Schedules) {
  Spoilt call(dense);
  for (const auto tensor : {a, w, out}) {
    call.attribute(tensor, TILECAST_TENSOR_DEVICE, TILECAST_DEVICE_EMULATOR);  // Has both loops.
  }
  call.use({TILECAST_MAIN_LOOP_HOPPER, TILECAST_ORIENTATION_TOKENS_ON_M});
  const int64_t number = call.schedules().front();
  call.use({}, number);
  EXPECT_EQ(call.query(), TILECAST_OK);
  call.use({.loop = TILECAST_MAIN_LOOP_PORTABLE}, number);
  EXPECT_TRUE(refused(call.query(), {"disagrees with config.main_loop"}));
  call.use({.orientation = TILECAST_ORIENTATION_CHANNELS_ON_M}, number);
  EXPECT_TRUE(refused(call.query(), {"disagrees with config.orientation"}));
  call.use({}, 0);
  EXPECT_TRUE(refused(call.query(), {"gemm_schedule is 0", "tilecast_gemm_schedules"}));
}

TEST(GemmRefusals, NullResultsOfQueries) {
  const Call call(dense);
  tilecast_tensor x = call.activations.handle();
  tilecast_tensor y = call.weights.handle();
  tilecast_tensor z = call.output.handle();
  size_t count = 0;
  EXPECT_TRUE(refused(tilecast_gemm_workspace_size(x, y, z, nullptr, nullptr, nullptr), {"bytes"}));
  EXPECT_TRUE(refused(tilecast_gemm_spec(x, y, z, nullptr, nullptr, nullptr), {"spec is null"}));
  EXPECT_TRUE(refused(tilecast_gemm_schedules(x, y, z, nullptr, nullptr, nullptr, 1, &count),
                      {"schedules is null"}));
  EXPECT_TRUE(refused(tilecast_gemm_schedules(x, y, z, nullptr, nullptr, nullptr, 0, nullptr),
                      {"count is null"}));
  EXPECT_TRUE(refused(tilecast_gemm(x, nullptr, z, nullptr, nullptr), {"weights"},
                      TILECAST_ERROR_INVALID_HANDLE));
}

TEST(GemmRefusals, Addresses) {
  EXPECT_TRUE(Spoilt(dense).invalid({"activations.data", "address is null"}));
  EXPECT_TRUE(refused(Job({.inputs = {{.placement = {4, 0}}}}).run(), {"aligned to 16 bytes"}));

  Job job(device_batches);
  Buffer output = job.output.slot(TILECAST_SLOT_DATA);
  const Tensor table = std::move(make_tensor().set_data(output.data, int32, {1}));
  job.config.set_tensor(TILECAST_CONFIG_LIVE_TILES, table);
  EXPECT_TRUE(refused(job.run(), {"config.live_tiles.data overlaps output.data"}));
  output.data = job.activations.slot(TILECAST_SLOT_DATA).data;
  job.output.set_slot(TILECAST_SLOT_DATA, output);
  EXPECT_TRUE(refused(job.run(), {"output.data overlaps activations.data"}));
}

TEST(GemmRefusals, TableInHostMemory) {
  TILECAST_SKIP_WITHOUT_GPU();
  Job job(device_batches);
  const int32_t live_tiles = 3;
  Tensor table;
  job.config.set_tensor(TILECAST_CONFIG_LIVE_TILES, table.set_data(&live_tiles, int32, {1}));
  EXPECT_TRUE(refused(job.run(), {"config.live_tiles.data is host memory"}));
}

}  // namespace
}  // namespace tilecast::test::products
