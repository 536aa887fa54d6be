// The whole layer, in each format of weights.
#include "tests/moe/layer.h"

#include <array>
#include <utility>

#include "tests/runtime/driver.h"
#include "tests/runtime/neighbour.h"
#include "tests/support/allocations.h"
#include "tests/support/refusal.h"

namespace tilecast::test::experts {
namespace {

constexpr Scheme per_row{.recipe = TILECAST_RECIPE_PER_ROW};
constexpr Scheme mxfp8{.recipe = TILECAST_RECIPE_MXFP8};
constexpr Scheme mxfp4{.recipe = TILECAST_RECIPE_MXFP4, .dtype = e2m1};
constexpr Scheme nvfp4{.recipe = TILECAST_RECIPE_NVFP4, .dtype = e2m1, .global_amax = 64};

testing::AssertionResult runs_correctly(const LayerCase& c) {
  Layer layer(c);
  const Held& workspace = layer.supply_workspace();
  check(layer.run());
  if (auto result = workspace.memory.holds(workspace.memory.read()); !result) return result;
  return layer.matches_reference();
}

/// Each has another chain of kernels.
constexpr Formats chains[] = {deepseek,
                              {per_row, per_row},
                              {mxfp4},
                              {mxfp8, mxfp8},
                              {nvfp4, nvfp4, TILECAST_MOE_FORMAT_NVFP4}};

LayerCase gpt_oss(const Formats& formats) {
  return {.formats = formats,
          .top_k = 4,
          .hidden = on_gpu() ? 2880 : 320,
          .intermediate = on_gpu() ? 576 : 64,
          .gate_layout = TILECAST_GATE_INTERLEAVED_GATE_FIRST,
          .gpt_oss = true};
}

TEST(MoeLayer, DeepSeekWeights) {
  EXPECT_TRUE(runs_correctly({}));
  EXPECT_TRUE(runs_correctly({.tokens = 130, .top_k = 2, .experts = 3, .gpt_oss = true}));
}

TEST(MoeLayer, UnquantizedWeights) {
  EXPECT_TRUE(runs_correctly({.formats = {}, .hidden = 80, .intermediate = 48}));
  EXPECT_TRUE(runs_correctly({.formats = {{.dtype = fp16}, {.dtype = fp16}}, .dtype = fp16}));
}

TEST(MoeLayer, OtherActivationsGatedOrNot) {
  EXPECT_TRUE(runs_correctly({.activation = TILECAST_ACTIVATION_GELU}));
  EXPECT_TRUE(runs_correctly({.activation = TILECAST_ACTIVATION_SRELU, .gated = false}));
  EXPECT_TRUE(runs_correctly({.formats = {mxfp4}, .activation = TILECAST_ACTIVATION_SITU}));
  Layer mistaken({.activation = TILECAST_ACTIVATION_GELU});
  mistaken.config.set_int(TILECAST_CONFIG_GATED, 0);
  EXPECT_TRUE(refused(mistaken.run(), {"fc2_weights.data", "[5, 256, 256]"}));
}

TEST(MoeLayer, Mxfp6Weights) {
  EXPECT_TRUE(runs_correctly({.formats = {{.recipe = TILECAST_RECIPE_MXFP6, .dtype = e2m3}}}));
}

TEST(MoeLayer, GptOssSettings) { EXPECT_TRUE(runs_correctly(gpt_oss({}))); }

TEST(MoeLayer, PerRowAndPerTensorWeights) {
  EXPECT_TRUE(runs_correctly({.formats = {per_row, per_row}}));
  EXPECT_TRUE(runs_correctly({.formats = {{.scale = 1024}, per_row}}));
  EXPECT_TRUE(runs_correctly(
      {.formats = {{.scale = 1024}, {.scale = 3}, TILECAST_MOE_FORMAT_FP8_PER_TENSOR}}));
}

TEST(MoeLayer, Mxfp8Weights) { EXPECT_TRUE(runs_correctly({.formats = {mxfp8, mxfp8}})); }

TEST(MoeLayer, Mxfp4Weights) {
  EXPECT_TRUE(runs_correctly(gpt_oss({mxfp4})));
  EXPECT_TRUE(runs_correctly(gpt_oss({mxfp4, mxfp8, TILECAST_MOE_FORMAT_MXFP8})));
}

TEST(MoeLayer, GptOssAtItsFullWidth) {
  TILECAST_SKIP_WITHOUT_GPU();
  LayerCase description = gpt_oss({mxfp4});
  description.tokens = 3;
  description.top_k = description.experts = 2;
  description.intermediate = 2880;
  EXPECT_TRUE(runs_correctly(description));
}

TEST(MoeLayer, Nvfp4Weights) {
  EXPECT_TRUE(runs_correctly({.formats = {nvfp4}}));
  EXPECT_TRUE(runs_correctly({.formats = {nvfp4, nvfp4, TILECAST_MOE_FORMAT_NVFP4}}));
}

TEST(MoeLayer, Nvfp4ActivationsNeedTheirCalibration) {
  for (const auto& [option, name] : {std::pair{TILECAST_CONFIG_FC1_CALIBRATION, "fc1_calibration"},
                                     {TILECAST_CONFIG_FC2_CALIBRATION, "fc2_calibration"}}) {
    Layer layer({.formats = {nvfp4, nvfp4, TILECAST_MOE_FORMAT_NVFP4}});
    check(tilecast_config_set_tensor(layer.config.handle(), option, nullptr));
    EXPECT_TRUE(refused(layer.run(), {name, "not set", "amax"}));
    EXPECT_TRUE(layer.output.memory.untouched());
  }
}

TEST(MoeLayer, ARankComputesOnlyItsOwnExperts) {
  EXPECT_TRUE(runs_correctly({.first_expert = 5}));
  Layer layer({});
  layer.supply_workspace();
  layer.set_ids(std::vector<int64_t>(33, -1));
  check(layer.run());
  EXPECT_TRUE(layer.output.memory.holds(Matrix::zeros(bf16, 11, 256)));
}

TEST(MoeLayer, TokensMayNameAnExpertTwice) {
  // Three tiles, where distinct ids never need more than two.
  Layer layer({.tokens = 8, .top_k = 2, .experts = 2});
  layer.set_ids({0, 0, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1, 0, 1});
  check(layer.run());
  EXPECT_TRUE(layer.matches_reference());
}

TEST(MoeLayer, GivesTheSameBytesInAnyWorkspaceAndInPlace) {
  Layer layer({});
  check(layer.run());
  const Matrix first = layer.output.memory.read();
  layer.supply_workspace();
  layer.output.tensor.set_slot(TILECAST_SLOT_DATA, layer.input.memory.buffer());
  check(layer.run());
  EXPECT_TRUE(layer.input.memory.holds(first));
}

TEST(MoeLayer, TakesAnInputThatIsQuantizedAlready) {
  Layer layer({});
  const Quantized codes = reference::quantize(layer.input.memory.read(), deepseek.activations);
  const DeviceMatrix data = DeviceMatrix::input(codes.data);
  const DeviceMatrix scales = DeviceMatrix::input(codes.scale_inv);
  check(layer.run());
  const Matrix first = layer.output.memory.read();
  layer.output.tensor.zero();
  layer.input.tensor = make_tensor(TILECAST_RECIPE_PER_GROUP);
  layer.input.tensor.set_attribute(TILECAST_TENSOR_SCALE_LAYOUT, TILECAST_SCALES_COLUMN_MAJOR)
      .set_slot(TILECAST_SLOT_DATA, data.buffer())
      .set_slot(TILECAST_SLOT_SCALE_INV, scales.buffer());
  check(layer.run());
  EXPECT_TRUE(layer.output.memory.holds(first));
}

TEST(MoeLayer, NoTokensNeedNothing) {
  Layer layer({.tokens = 0});
  EXPECT_EQ(layer.supply_workspace().memory.buffer().bytes(), 0);
  EXPECT_EQ(layer.run(), TILECAST_OK);
}

TEST(MoeLayer, AWorkspaceForTheMostTokensServesFewer) {
  // The default tile grows with the tokens, and routing's blocks halve at 65,536 ids.
  for (const int64_t experts : {1, 3, 128}) {
    Layer layer({.formats = {}, .top_k = 1, .experts = experts, .hidden = 16, .intermediate = 16});
    layer.config.set_int(TILECAST_CONFIG_ALL_EXPERTS, 128);
    size_t last_layer = 0;
    size_t last_routing = 0;
    for (int64_t tokens = 1; tokens < 8300; ++tokens) {
      layer.input.tensor.set_data(nullptr, bf16, {tokens, 16});
      layer.ids.tensor.set_data(nullptr, int32, {tokens, 8});
      layer.routing_weights.tensor.set_data(nullptr, fp32, {tokens, 8});
      const size_t bytes = moe_workspace_size(layer.input.tensor, layer.ids.tensor,
                                              layer.routing_weights.tensor, layer.fc1_weights,
                                              layer.fc2_weights, layer.input.tensor, layer.config);
      ASSERT_GE(bytes, std::exchange(last_layer, bytes)) << tokens;
      const size_t routing = moe_route_workspace_size(layer.ids.tensor, experts);
      ASSERT_GE(routing, std::exchange(last_routing, routing)) << tokens;
    }
  }
}

TEST(MoeLayer, ARejectedCallWritesNothing) {
  const auto expect_refused = [](const Formats& formats, auto spoil,
                                 std::initializer_list<std::string_view> words) {
    Layer layer({.formats = formats, .experts = 3});
    const Held& workspace = layer.supply_workspace();
    spoil(layer);
    EXPECT_TRUE(refused(layer.run(), words));
    EXPECT_TRUE(layer.output.memory.untouched());
    EXPECT_TRUE(workspace.memory.untouched());
  };
  const auto reshape = [](Tensor& tensor, const std::vector<int64_t>& shape) {
    const Buffer data = tensor.slot(TILECAST_SLOT_DATA);
    tensor.set_data(data.data, data.dtype, shape);
  };
  const auto set = [](tilecast_config_option option, int64_t value) {
    return [=](Layer& l) { l.config.set_int(option, value); };
  };
  expect_refused(deepseek, [&](Layer& l) { reshape(l.fc2_weights, {3, 128, 256}); },
                 {"tilecast_moe:", "fc2_weights.data", "[3, 256, 128]"});
  expect_refused(deepseek, [&](Layer& l) { reshape(l.fc1_weights, {768, 256}); },
                 {"fc1_weights.data", "[experts, 2 * intermediate, hidden]"});
  expect_refused(deepseek, [&](Layer& l) { reshape(l.input.tensor, {10, 256}); },
                 {"input.data", "11 tokens"});
  expect_refused(deepseek, [&](Layer& l) { reshape(l.routing_weights.tensor, {11, 2}); },
                 {"routing_weights.data", "[11, 3]"});
  expect_refused(deepseek, [](Layer& l) { l.fc2_weights.clear_slot(TILECAST_SLOT_SCALE_INV); },
                 {"fc2_weights.scale_inv"});
  expect_refused(deepseek, [](Layer& l) { l.supply_workspace(1); }, {"config.workspace", "needs"});
  expect_refused(
      deepseek,
      [](Layer& l) { l.config.set_tensor(TILECAST_CONFIG_FC2_BIAS, l.routing_weights.tensor); },
      {"config.fc2_bias", "[3, 256]"});
  expect_refused(deepseek,
                 [](Layer& l) {
                   l.output.tensor.set_data(l.fc1_weights.slot(TILECAST_SLOT_DATA).data, bf16,
                                            {11, 256});
                 },
                 {"fc1_weights.data overlaps output.data"});
  expect_refused(deepseek, set(TILECAST_CONFIG_MOE_FORMAT, TILECAST_MOE_FORMAT_MXFP8),
                 {"config.moe_format is MXFP8", "FP8_PER_GROUP"});
  expect_refused({per_row, per_row},
                 set(TILECAST_CONFIG_MOE_FORMAT, TILECAST_MOE_FORMAT_FP8_PER_TENSOR),
                 {"config.fc1_calibration is not set"});
  expect_refused({}, set(TILECAST_CONFIG_TRANSPOSED_WEIGHTS, 1), {"config.transposed_weights"});
  expect_refused({}, set(TILECAST_CONFIG_VALID_N, 16), {"config.valid_n"});
  expect_refused({}, set(TILECAST_CONFIG_VALID_K, 16), {"config.valid_k"});
  expect_refused(deepseek, set(TILECAST_CONFIG_GEMM_SCHEDULE, 7), {"config.gemm_schedule is 7"});
  expect_refused(deepseek, set(TILECAST_CONFIG_FC2_SCHEDULE, 7), {"config.fc2_schedule is 7"});
  expect_refused(deepseek, set(TILECAST_CONFIG_FC2_SCHEDULE, 21870102),
                 {"config.fc2_schedule is 21870102", "tile size"});
  const auto retype = [](Tensor& tensor, tilecast_dtype dtype) {
    Buffer data = tensor.slot(TILECAST_SLOT_DATA);
    data.dtype = dtype;
    tensor.set_slot(TILECAST_SLOT_DATA, data);
  };
  expect_refused({}, [&](Layer& l) { retype(l.input.tensor, fp32); },
                 {"input.data is FP32, but must be BF16,", "fc1_weights"});
  expect_refused({mxfp4}, [&](Layer& l) { retype(l.input.tensor, fp32); },
                 {"input.data is FP32, but must be BF16 or FP16,", "fc1_weights"});
  expect_refused({}, [&](Layer& l) { retype(l.fc2_weights, fp32); }, {"fc2_weights.data is FP32"});
}

TEST(MoeLayer, AGraphFollowsNewIds) {
  TILECAST_SKIP_WITHOUT_GPU();
  bool own_workspace = false;
  for (const Formats& formats : chains) {
    Layer layer({.formats = formats, .tokens = 64, .top_k = 4, .experts = 16});
    if (std::exchange(own_workspace, !own_workspace)) layer.supply_workspace();
    const SideStream stream;
    const Graph graph(stream, [&] { check(layer.run(stream.get())); });
    for (const int64_t used_experts : {16, 4, 20}) {
      layer.set_ids(uniform_ids(64, 4, used_experts, used_experts));
      graph.replay();
      EXPECT_TRUE(layer.matches_reference()) << used_experts;
    }
  }
}

TEST(MoeLayer, KeepsItsOrderAmongAnotherLibrarysDependentLaunches) {
  TILECAST_SKIP_WITHOUT_DEPENDENT_LAUNCH();
  for (size_t turn = 0; turn < 2 * std::size(chains); ++turn) {
    const int64_t tokens = turn % 2 == 0 ? 4 : 64;
    Layer layer({.formats = chains[turn / 2], .tokens = tokens, .top_k = 4, .experts = 16});
    layer.supply_workspace();
    EXPECT_TRUE(keeps_order_with_neighbours(layer.input.memory.buffer(),
                                            layer.output.memory.buffer(),
                                            [&](tilecast_stream on) { check(layer.run(on)); }));
  }
}

/// Each call reads what the one before it wrote, and reuses its workspace.
TEST(MoeLayer, BackToBackCallsGiveWhatSeparateOnesDo) {
  TILECAST_SKIP_WITHOUT_GPU();
  for (size_t turn = 0; turn < 3 * std::size(chains); ++turn) {
    const int64_t tokens = std::array{4, 4096, 5000}[turn % 3];
    Layer layer({.formats = chains[turn / 3], .tokens = tokens, .top_k = 8, .experts = 16});
    layer.supply_workspace();
    const Buffer data = layer.input.memory.buffer();
    const std::vector<uint8_t> start = layer.input.memory.read().bytes();
    layer.output.tensor.set_slot(TILECAST_SLOT_DATA, data);
    const SideStream stream;
    const auto run_three = [&](bool waits) {
      check(tilecast_memory_copy(device(), data.data, start.data(), start.size(), stream.get()));
      for (int call = 0; call < 3; ++call) {
        check(layer.run(stream.get()));
        if (waits) stream.wait();
      }
      stream.wait();
      return layer.input.memory.read();
    };
    const Matrix separate = run_three(true);
    for (int round = 0; round < 5; ++round) {
      EXPECT_TRUE(same_codes(run_three(false), separate)) << turn;
    }
  }
}

TEST(MoeLayer, ManyTokens) {
  TILECAST_SKIP_WITHOUT_GPU();
  EXPECT_TRUE(runs_correctly({.tokens = 4200, .top_k = 8, .experts = 32, .first_expert = 48}));
}

TEST(MoeLayer, AWarmCallAllocatesNothing) {
  TILECAST_SKIP_WITHOUT_GPU();
  if (!counts_allocations()) GTEST_SKIP() << "needs a build without sanitizers";
  const Layer layer({});
  check(layer.run());
  const int64_t before = allocations();
  check(layer.run());
  EXPECT_EQ(allocations(), before);
}

}  // namespace
}  // namespace tilecast::test::experts
