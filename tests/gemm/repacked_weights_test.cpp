// GEMMs of weights that are repacked: W4A8, INT4, FP16 activations and weight-only FP8.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <numeric>

#include "tests/gemm/repacked.h"
#include "tests/gemm/sample.h"
#include "tests/support/edits.h"
#include "tilecast/plan.h"

namespace tilecast::test::products::repacked {
namespace {

using testing::HasSubstr;
using testing::Not;

Product grouped(int32_t tile_size) {
  return {.n = 288,
          .k = 288,
          .batches = Batches::device,
          .rows = {tile_size + 3, 0, 5},
          .tile_size = tile_size,
          .spare_tiles = 1};
}

Product fc1(int32_t tile_size, tilecast_gate_layout gate, const Scheme& output = {.dtype = bf16}) {
  Product product = grouped(tile_size);
  product.routed_tokens = 21;
  product.epilogue = {.bias = fp32, .swiglu = gate, .scalars = Scalars::each_batch};
  product.output = output;
  return product;
}

// No k is a multiple of 128, and each width ends inside a tile.
const Product decode{.k = 416, .rows = {5}};
const Product prefill{.n = 272,
                      .k = 672,
                      .rows = {150},
                      .epilogue = {.channel_scales = true, .bias = fp16},
                      .output = {.dtype = fp32}};
const Product on_host{.k = 160,
                      .batches = Batches::host,
                      .rows = {30, 0, 24, 3},
                      .tile_size = 24,
                      .ends_unpadded = true,
                      .output = {.dtype = fp16}};
const std::array fused{
    fc1(8, TILECAST_GATE_INTERLEAVED_GATE_FIRST),
    fc1(128, TILECAST_GATE_HALVES_GATE_FIRST, groups_of_128),
    fc1(32, TILECAST_GATE_HALVES_UP_FIRST, {.recipe = TILECAST_RECIPE_MXFP4, .dtype = e2m1}),
    fc1(64, TILECAST_GATE_INTERLEAVED_UP_FIRST, {.recipe = TILECAST_RECIPE_MXFP8})};

Product of(const Format& activations, const Format& weights, Product product) {
  product.inputs = {activations, weights};
  product.repacked = true;
  return product;
}

Product portable(Product product) {
  product.variant.loop = TILECAST_MAIN_LOOP_PORTABLE;
  return product;
}

void expect_correct(Product product) {
  if (product.has_fp8_operands() && !has_fp8_mma_or_skips()) return;
  for (const bool exact : {true, false}) {
    product.exact = exact;
    ASSERT_TRUE(Job(product).runs_correctly());
  }
}

constexpr Format zero_points = integer_weights(uint4, 32, fp16);

using GemmRepacked = testing::TestWithParam<NamedProduct>;
INSTANTIATE_TEST_SUITE_P(
    , GemmRepacked,
    in_turn({
        {"Mxfp4ByGroups", of(fp8_groups, mxfp4_weights, fused[1])},
        {"Mxfp4ByBf16", of({bf16}, mxfp4_weights, fused[0])},
        {"Nvfp4ByRows", of(fp8_rows, nvfp4_weights, fused[2])},
        {"Mxfp6ByTensor", of(fp8_per_tensor.activations, {e2m3, Scaled::mx}, on_host)},
        {"Uint4ByGroups", of(fp8_groups, integer_weights(uint4, 128, fp32), prefill)},
        {"Uint4ByRows", of(fp8_rows, zero_points, fused[3])},
        {"Int4ByMxfp8", of(both_mxfp8.activations, integer_weights(int4, whole_row), decode)},
        {"Fp8RowsByFp16", of({fp16}, {e4m3, Scaled::row}, fused[3])},
        {"Fp8BlocksByBf16", of({bf16}, {e4m3, Scaled::blocks}, grouped(16))},
        {"PortableUint4ByGroups", portable(of(fp8_groups, zero_points, fused[2]))},
        {"PortableNvfp4ByFp16", portable(of({fp16}, nvfp4_weights, decode))},
    }),
    by_name);

TEST_P(GemmRepacked, MatchTheReferenceInEitherOrder) {
  Product product = GetParam().product;
  expect_correct(product);
  // With BF16, the standard order of byte scales has a kernel and tests of its own.
  if (product.inputs.weights.is_micro() && product.inputs.activations.dtype == bf16) return;
  product.repacked = false;
  EXPECT_TRUE(Job(product).runs_correctly());
}

using GemmRepackedSweep = testing::TestWithParam<NamedFormat>;
INSTANTIATE_TEST_SUITE_P(, GemmRepackedSweep, testing::ValuesIn(repackable_formats()), by_name);

TEST_P(GemmRepackedSweep, MatchTheReferenceWithAllActivations) {
  if (!has_time_for_more_kernels()) GTEST_SKIP() << "needs a GPU";
  const auto& [name, weights] = GetParam();
  Random random(std::accumulate(name.begin(), name.end(), uint64_t{0}));
  for (const Format& activations : activations_for(weights)) {
    for (const Product& setting :
         {random.pick({decode, prefill, on_host, grouped(128)}), random.pick(fused)}) {
      Product product = of(activations, weights, setting);
      if (product.has_fp8_operands() && !has_fp8_mma_or_skips()) continue;
      if (random.one_in(6)) product = portable(product);
      const std::vector<int64_t> schedules = Call(product).schedules();
      product.schedule = random.one_in(3) ? schedules.front() : random.pick(schedules);
      expect_correct(product);
    }
  }
}

TEST(GemmRepackedTiles, AnExpertsLastMayHaveAnyRows) {
  if (!has_hopper_loop()) GTEST_SKIP() << "needs the Hopper loop";
  std::vector<Inputs> all{{fp8_rows, mxfp4_weights}};
  if (has_time_for_more_kernels()) {
    all.insert(all.end(), {{{bf16}, nvfp4_weights}, {fp8_groups, integer_weights(int4, 128)}});
  }
  for (const auto& [activations, weights] : all) {
    Product product = of(activations, weights, grouped(128));
    product.n = 80;
    product.k = 160;
    product.rows = {1, 31, 32, 33, 0, 64, 65, 127, 128, 129, 128 + 33};
    if (on_gpu()) {
      product.rows.resize(128);
      std::iota(product.rows.begin(), product.rows.end(), 1);
    }
    for (const int tokens : {128, 64}) {
      if (tokens == 64 && !has_time_for_more_kernels()) continue;
      product.schedule = schedule_with(Call(product), {fmt::format("tokens={}", tokens)});
      expect_correct(product);
    }
  }
}

TEST(GemmRepackedTiles, OfThePortableLoopTakeFewerInstructionsForFewRows) {
  std::vector<Product> all{of({bf16}, mxfp4_weights, fc1(32, TILECAST_GATE_HALVES_UP_FIRST))};
  if (has_time_for_more_kernels()) {
    all.insert(
        all.end(),
        {of({bf16}, integer_weights(int4, 128), fc1(8, TILECAST_GATE_HALVES_GATE_FIRST)),
         of({fp16}, integer_weights(uint4, 32, fp32),
            fc1(64, TILECAST_GATE_INTERLEAVED_GATE_FIRST)),
         of({bf16}, {e4m3, Scaled::blocks}, grouped(32)),
         of({fp16}, {e4m3, Scaled::row}, grouped(64)), of({bf16}, mxfp4_weights, grouped(128))});
  }
  for (Product& product : all) {
    const int32_t tokens = product.tile_size;
    product.rows = {1, tokens / 4, tokens / 4 + 1, 0, tokens / 2, tokens / 2 + 1, tokens + 1};
    product.variant.loop = TILECAST_MAIN_LOOP_PORTABLE;
    product.schedule =
        schedule_with(Call(product), {fmt::format("tokens={}", tokens), "channels=256"});
    expect_correct(product);
  }
}

TEST(GemmRepackedTiles, OfADenseGemmNeedNotBePowersOfTwo) {
  if (!has_hopper_loop()) GTEST_SKIP() << "needs the Hopper loop";
  for (const int32_t tokens : {80, 96, 160, 192}) {
    Product product = of({bf16}, integer_weights(int4, 128), {.n = 144, .k = 288});
    product.rows = {2 * tokens - 3};
    const int64_t whole =
        schedule_with(Call(product), {fmt::format("tokens={}", tokens), "splits=2"}) % splits_digit;
    for (const int64_t schedule : {whole, whole + splits_digit}) {
      product.schedule = schedule;
      expect_correct(product);
      if (!has_time_for_more_kernels()) return;
    }
  }
}

TEST(GemmRepackedShapes, NeedOnlyFillWholeWords) {
  SharedKernels kernels({});
  for (Product product :
       {of(fp8_rows, mxfp4_weights, grouped(8)), of({bf16}, {e4m3, Scaled::blocks}, grouped(16))}) {
    const int64_t least = product.inputs.weights.dtype == e2m1 ? 32 : 16;
    product.inputs.weights.placement = {16, 32};
    product.exact = true;
    for (const auto& [n, k] :
         {std::pair<int64_t, int64_t>{16, least}, {48, 128}, {272, 128 + least}, {16, 2880}}) {
      product.n = n;
      product.k = k;
      product.repacked = !product.repacked;
      EXPECT_TRUE(kernels.run_correctly(product));
    }
  }
}

/// The call repacks its weights.
Product standard() {
  Product product = of(fp8_rows, zero_points, fused[3]);
  product.repacked = false;
  return product;
}

TEST(GemmRepackingWorkspace, IsNeededOnlyForTheStandardOrder) {
  Product product = standard();
  const Call call(product);
  const size_t bytes =
      call.weights.slot(TILECAST_SLOT_DATA).bytes() + repacked_scales(call.weights).bytes();
  EXPECT_GE(call.workspace_size(), bytes);
  EXPECT_LT(call.workspace_size(), bytes + 1024);
  product.repacked = true;
  EXPECT_EQ(Call(product).workspace_size(), 0U);
  EXPECT_EQ(Call(product).spec(), call.spec());
  const Product no_rows{.inputs = product.inputs, .k = 288, .rows = {0}};
  EXPECT_EQ(Call(no_rows).workspace_size(), 0U);
  EXPECT_EQ(Call(no_rows).run(), TILECAST_OK);
}

TEST(GemmRepackingWorkspace, TheCallersSufficesAndMayOverlapNothing) {
  Product both = of(both_mxfp8.activations, integer_weights(int4, whole_row), decode);
  both.repacked = false;
  for (const Product& product : {standard(), both}) {
    Job job(product);
    const auto bytes = static_cast<int64_t>(job.workspace_size());
    const auto scratch = DeviceMatrix::output(TILECAST_DTYPE_UINT8, 1, bytes, {.offset = 1});
    Tensor workspace = make_tensor();
    job.config.set_tensor(TILECAST_CONFIG_WORKSPACE,
                          workspace.set_slot(TILECAST_SLOT_DATA, scratch.buffer()));
    EXPECT_TRUE(job.runs_correctly());
    EXPECT_TRUE(scratch.holds(scratch.read()));
    for (const auto slot :
         {TILECAST_SLOT_DATA, TILECAST_SLOT_SCALE_INV, TILECAST_SLOT_ZERO_POINT}) {
      const void* address = job.weights.slot(slot).data;
      if (address == nullptr) continue;
      workspace.set_data(address, TILECAST_DTYPE_UINT8, {bytes});
      EXPECT_TRUE(refused(job.run(), {"config.workspace.data overlaps"})) << slot;
    }
  }
}

TEST(GemmRepackingPlan, RepacksTheWeightsThatItIsGiven) {
  Product product = of({fp16}, zero_points, decode);
  product.repacked = false;
  const Job first(product);
  product.seed = 2;
  const Job second(product);
  const auto buffers_of = [](const Job& job) {
    return std::array{job.activations.slot(TILECAST_SLOT_DATA), job.output.slot(TILECAST_SLOT_DATA),
                      job.weights.slot(TILECAST_SLOT_DATA),
                      job.weights.slot(TILECAST_SLOT_SCALE_INV),
                      job.weights.slot(TILECAST_SLOT_ZERO_POINT)};
  };
  std::vector<tilecast_region> regions;
  std::vector<const void*> addresses;
  for (const Buffer& buffer : buffers_of(first)) regions.push_back({buffer.data, buffer.bytes()});
  for (const Buffer& buffer : buffers_of(second)) addresses.push_back(buffer.data);
  tilecast_plan plan = nullptr;
  check(tilecast_plan_begin());
  EXPECT_TRUE(first.runs_correctly());
  check(tilecast_plan_end(regions.data(), regions.size(), &plan));
  EXPECT_EQ(tilecast_plan_run(plan, addresses.data(), addresses.size(), nullptr), TILECAST_OK);
  EXPECT_TRUE(second.matches_reference());
  tilecast_plan_destroy(plan);
}

TEST(GemmFastAccumulation, MatchesTheReference) {
  std::vector<Product> products{{.inputs = fp8_per_row, .k = 416},
                                of(fp8_rows, mxfp4_weights, decode)};
  if (has_time_for_more_kernels()) {
    products.insert(products.end(), {{.inputs = fp8_per_tensor, .n = 272, .k = 672, .rows = {300}},
                                     of(fp8_rows, mxfp8_weights, prefill),
                                     of(fp8_rows, nvfp4_weights, fused[1]),
                                     portable(of(fp8_rows, mxfp4_weights, decode))});
  }
  for (Product& product : products) {
    EXPECT_THAT(Call(product).spec(), Not(HasSubstr("fast-accumulation")));
    product.fast_accumulation = true;
    EXPECT_THAT(Call(product).spec(), HasSubstr("fast-accumulation=yes"));
    expect_correct(product);
  }
}

TEST(GemmFastAccumulation, ChangesNothingWhereAScaleChangesAlongKOrWith16Bits) {
  for (const Inputs& inputs : {both_bf16, deepseek, both_mxfp8, Inputs{fp8_groups, mxfp4_weights},
                               Inputs{fp8_rows, integer_weights(int4, 128)}}) {
    EXPECT_EQ(Call({.inputs = inputs, .k = 288, .fast_accumulation = true}).spec(),
              Call({.inputs = inputs, .k = 288}).spec());
  }
}

TEST(GemmRepackedRefusals, ActivationsOfAnotherOrder) {
  Call for_fp8(of(fp8_rows, mxfp4_weights, decode));
  Call for_16_bits(of({bf16}, mxfp4_weights, decode));
  std::swap(for_fp8.weights, for_16_bits.weights);
  EXPECT_TRUE(refused(for_fp8.run(), {"weights is repacked for BF16 or FP16", "is E4M3"}));
  EXPECT_TRUE(refused(for_16_bits.run(), {"weights is repacked for FP8", "is BF16"}));

  for (const bool is_repacked : {false, true}) {
    Product product = of(fp8_rows, integer_weights(int4, 64), decode);
    product.repacked = is_repacked;
    const auto unsupported = [](const Call& call, Words words) {
      return refused(call.run(), words, TILECAST_ERROR_UNSUPPORTED);
    };
    Call call(product);
    call.activations.set_attribute(TILECAST_TENSOR_RECIPE, TILECAST_RECIPE_BLOCK_128X128);
    EXPECT_TRUE(unsupported(call, {"activations has the", "per-row", "1x128"}));
    product.inputs.activations.dtype = e5m2;
    EXPECT_TRUE(unsupported(Call(product), {"no order for E5M2"}));
  }
}

TEST(GemmRepackedRefusals, WhatWouldBeMisread) {
  const Product product = of({bf16}, zero_points, decode);
  for (const auto tensor : {&Call::activations, &Call::output}) {
    Call call(product);
    (call.*tensor).set_attribute(TILECAST_TENSOR_WEIGHT_ORDER, TILECAST_ORDER_FOR_16_BITS);
    EXPECT_TRUE(refused(call.run(), {"is repacked"}));
  }
  const auto with = [&](tilecast_tensor_attribute attribute, int64_t value) {
    Call call(product);
    call.weights.set_attribute(attribute, value);
    return call.run();
  };
  EXPECT_TRUE(refused(with(TILECAST_TENSOR_WEIGHT_ORDER, TILECAST_ORDER_STANDARD),
                      {"weights.scale_inv", "[80, 13]"}));
  EXPECT_TRUE(refused(with(TILECAST_TENSOR_GROUP_SIZE, 64), {"weights.scale_inv", "FP16 ["}));
  EXPECT_TRUE(refused(with(TILECAST_TENSOR_GROUP_SIZE, 96), {"group size 96"}));

  Call call(product);
  call.weights.set_slot(TILECAST_SLOT_ZERO_POINT, {nullptr, TILECAST_DTYPE_UINT8, {80, 13}});
  EXPECT_TRUE(refused(call.run(), {"weights.zero_point is set"}));
  Call plain({});
  plain.weights.set_attribute(TILECAST_TENSOR_WEIGHT_ORDER, TILECAST_ORDER_FOR_16_BITS);
  EXPECT_TRUE(refused(plain.run(), {"weights.data is BF16"}));
}

}  // namespace
}  // namespace tilecast::test::products::repacked
