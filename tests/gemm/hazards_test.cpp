// What a router can hand a mixture of experts, and what a broken one might.
#include <functional>
#include <limits>
#include <utility>

#include "tests/gemm/sample.h"

namespace tilecast::test::products {
namespace {

constexpr int32_t most = std::numeric_limits<int32_t>::max();
constexpr int32_t least = std::numeric_limits<int32_t>::min();

/// Six live tiles and two spare ones.
Product layer(Product product, int32_t tile_size) {
  product.batches = Batches::device;
  product.tile_size = tile_size;
  product.rows = {tile_size + 5, 0, 3, 2 * tile_size, 7};
  product.k = product.inputs.weights.dtype == e2m1 ? 160 : 144;
  product.exact = true;
  return product;
}

const Product fp8_fc1{.inputs = deepseek,
                      .n = 96,
                      .routed_tokens = 23,
                      .epilogue = {.token_scales = bf16,
                                   .bias = fp32,
                                   .swiglu = TILECAST_GATE_INTERLEAVED_UP_FIRST,
                                   .scalars = Scalars::each_batch},
                      .output = groups_of_128};
const Product fc2{.inputs = deepseek,
                  .n = 48,
                  .scales_follow = true,
                  .epilogue = {.token_scales = fp32},
                  .output = groups_of_128};
const Product routed_bf16{.n = 48, .routed_tokens = 23, .epilogue = {.bias = bf16}};
const Product nvfp4_fc2{.inputs = both_nvfp4, .n = 48, .epilogue = {.token_scales = fp32}};
const Product mxfp4_fc1{.inputs = bf16_by_mxfp4,
                        .n = 96,
                        .routed_tokens = 23,
                        .epilogue = {.bias = bf16,
                                     .swiglu = TILECAST_GATE_INTERLEAVED_GATE_FIRST,
                                     .scalars = Scalars::each_batch},
                        .output = {.recipe = TILECAST_RECIPE_MXFP8, .layout = swizzled_8x4}};

class GemmHazards : public testing::TestWithParam<NamedProduct> {
 protected:
  /// Calls `test` with a job in each variant's kernel: the same kernel for all these tests.
  void for_each_job(const Product& product, const Operands& operands,
                    const std::function<void(Job&)>& test) const {
    for (const Variant variant : variants(product, GetParam().turn)) {
      SharedKernels kernels(variant);
      Call usual(product_);
      kernels.choose_for(usual);
      Job job(product, operands);
      kernels.choose_for(job);
      test(job);
    }
  }

  void expect_correct(const Product& product, const Operands& operands) const {
    for_each_job(product, operands, [](Job& job) { EXPECT_TRUE(job.runs_correctly()); });
  }

  /// Rows that were padding hold numbers here, since the edit may make them real.
  void expect_correct_with(const std::function<void(Tables&)>& edit) const {
    Product full = product_;
    for (int32_t& count : full.rows) count = reference::round_up(count, full.tile_size);
    full.rows.back() += full.spare_tiles * full.tile_size;
    full.spare_tiles = 0;
    Operands operands(full);
    const Tables usual = make_tables(product_);
    operands.tables.tile_limits = usual.tile_limits;
    operands.tables.live_tiles = usual.live_tiles;
    edit(operands.tables);
    expect_correct(full, operands);
  }

  Product product_ = GetParam().product;
};

INSTANTIATE_TEST_SUITE_P(, GemmHazards,
                         in_turn({
                             {"Fc2", layer(fc2, 64)},
                             {"Fc1", layer(fp8_fc1, 8)},
                             {"RoutedBf16", layer(routed_bf16, 16)},
                             {"Nvfp4Fc2", layer(nvfp4_fc2, 16)},
                             {"Mxfp4Fc1", layer(mxfp4_fc1, 8)},
                         }),
                         testing::PrintToStringParamName());

TEST_P(GemmHazards, ExpertsMayBeEmpty) {
  for (const auto& rows : {std::vector{0, 0, 0, 0, 9}, {9, 0, 0, 0, 0}, {0, 0, 0, 0, 0}}) {
    Product product = product_;
    product.rows = rows;
    expect_correct(product, Operands(product));
  }
}

TEST_P(GemmHazards, ThereMayBeNoTokens) {
  Product product = product_;
  product.rows = {0, 0, 0};
  if (product.routed_tokens) product.routed_tokens = 0;
  for (const int32_t spare_tiles : {0, 2}) {
    product.spare_tiles = spare_tiles;
    expect_correct(product, Operands(product));
  }
}

TEST_P(GemmHazards, AnyCapacityWorks) {
  for (const int32_t capacity : {1, 8, 63}) {
    Product product = product_;
    product.rows = {capacity, capacity};
    product.spare_tiles = 0;
    if (product.routed_tokens) product.routed_tokens = capacity;
    expect_correct(product, Operands(product));
  }
}

TEST_P(GemmHazards, OnlyLiveTilesThatExistRun) {
  for (const int32_t live : {0, 1, -1, least, 9, 1 << 26, most}) {
    SCOPED_TRACE(testing::Message() << live << " live tiles");
    expect_correct_with([&](Tables& tables) { tables.live_tiles = live; });
  }
}

TEST_P(GemmHazards, TilesOfNoBatchAreSkipped) {
  expect_correct_with(
      [](Tables& tables) { tables.tile_batches = {-1, 0, 5, most, 3, least, 0, 0}; });
  expect_correct_with([](Tables& tables) { tables.tile_batches.assign(8, -1); });
}

TEST_P(GemmHazards, BatchesMayComeInAnyOrder) {
  expect_correct_with([](Tables& tables) { tables.tile_batches = {4, 0, 4, 1, 3, 0, 0, 0}; });
}

TEST_P(GemmHazards, ALimitCountsOnlyWithinItsTile) {
  expect_correct_with([](Tables& tables) {
    tables.tile_limits = {100000, 0, -1, most, least, 1, 2, most};
    tables.live_tiles = 8;
  });
}

TEST_P(GemmHazards, AWrongCountOfPaddedRowsLeadsNowhereElse) {
  for_each_job(product_, Operands(product_), [](Job& job) {
    for (const int32_t count : {0, -8, least, 1 << 20, most}) {
      Tables tables = job.operands.tables;
      tables.padded_rows = count;
      job.write_tables(tables);
      check(job.run());
      EXPECT_TRUE(job.guards_intact()) << count << " padded rows";
    }
  });
}

TEST_P(GemmHazards, WhatPaddingHoldsChangesNoRealRowAndCallsRepeat) {
  Product product = product_;
  product.exact = false;
  const Operands spoiled(product);
  Operands clean = spoiled;
  const std::vector<Role> roles = roles_of(product, clean.tables);
  const auto clear_padding = [&](Matrix& matrix) {
    for (int64_t row = 0; row < matrix.rows; ++row) {
      if (roles[row].kind != Role::real) std::fill_n(&matrix.code(row, 0), matrix.width, 0);
    }
  };
  if (product.routed_tokens) {
    for (size_t row = 0; row < roles.size(); ++row) {
      if (roles[row].kind != Role::real) clean.tables.route_map[row] = 0;
    }
  } else {
    clear_padding(clean.activations.data);
    clear_padding(clean.activations.scales);
    clear_padding(*clean.token_scales);
  }

  for_each_job(product, spoiled, [&](Job& job) {
    ASSERT_TRUE(job.runs_correctly());
    ScaledMatrix first = job.read_output();
    clear_padding(first.data);
    if (!product.output.is_per_tensor()) clear_padding(first.scales);
    const Job other(job.product, clean);
    for (const Job* again : {&other, &std::as_const(job)}) {
      ASSERT_TRUE(again->runs_correctly());
      ScaledMatrix second = again->read_output();
      clear_padding(second.data);
      if (!product.output.is_per_tensor()) clear_padding(second.scales);
      EXPECT_TRUE(job.explained(same_codes(second.data, first.data)));
      EXPECT_TRUE(job.explained(same_codes(second.scales, first.scales)));
    }
  });
}

TEST(GemmRouteMap, AnEntryOutsideTheActivationsGivesARowOfZeros) {
  // The turns are those above, whose kernels these share.
  for (const auto& [product, turn] :
       {std::pair{layer(fp8_fc1, 8), 1}, {layer(routed_bf16, 16), 2}, {layer(mxfp4_fc1, 8), 4}}) {
    Operands operands(product);
    std::ranges::copy(std::array{-1, 23, 22, most, least, 1 << 24, 0, 24},
                      operands.tables.route_map.begin());
    for (const Variant variant : variants(product, turn)) {
      EXPECT_TRUE(SharedKernels(variant).run_correctly(product, operands));
    }
  }
}

TEST(GemmNoRows, IsASuccessThatCompilesNothing) {
  int64_t before = 0;
  check(tilecast_get_counter(TILECAST_COUNTER_COMPILES, &before));
  EXPECT_TRUE(Job({.rows = {0}}).runs_correctly());
  EXPECT_TRUE(Job({.inputs = deepseek, .batches = Batches::host, .rows = {0, 0}}).runs_correctly());
  int64_t after = 0;
  check(tilecast_get_counter(TILECAST_COUNTER_COMPILES, &after));
  EXPECT_EQ(after, before);
}

}  // namespace
}  // namespace tilecast::test::products
