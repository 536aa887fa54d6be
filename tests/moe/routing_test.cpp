// The route map, the four tables and the inverse map.
#include <algorithm>
#include <numeric>

#include "tests/moe/routes.h"
#include "tests/support/refusal.h"

namespace tilecast::test::experts {
namespace {

struct Problem {
  std::vector<int64_t> ids;
  int64_t top_k = 8;
  int64_t experts = 128;
  int32_t tile_size = 8;
  tilecast_dtype dtype = int32;
  int64_t first_expert = 0;
  int64_t offset = 0;
  /// By default as many as any ids need.
  std::optional<int32_t> tiles = std::nullopt;

  int64_t tokens() const { return std::ssize(ids) / top_k; }
  Room room() const {
    return {tile_size, tiles.value_or(moe_most_tiles(tokens(), top_k, experts, tile_size))};
  }
};

struct RouteCall {
  explicit RouteCall(Problem description)
      : p(std::move(description)),
        ids(p.ids, p.dtype, {p.tokens(), p.top_k}, p.offset),
        inverse_map(DeviceMatrix::output(int32, p.tokens(), p.top_k)),
        tables(p.room()) {
    tables.config.set_int(TILECAST_CONFIG_FIRST_EXPERT, p.first_expert);
  }

  tilecast_status run(tilecast_stream stream = nullptr) const {
    return tilecast_moe_route(ids.tensor.handle(), p.experts, inverse_map.tensor.handle(),
                              tables.config.handle(), stream);
  }

  testing::AssertionResult matches_reference() const {
    const Routes expected = route_on_host(p.ids, p.top_k, p.experts, p.room(), p.first_expert);
    auto result = tables.hold(expected.tables);
    if (result) result = inverse_map.memory.holds(int32_matrix(expected.inverse_map, p.top_k));
    return result << " for " << p.tokens() << " x " << p.top_k << " ids and " << p.experts
                  << " experts";
  }

  Problem p;
  IntegerTensor ids;
  Held inverse_map;
  DeviceTables tables;
};

testing::AssertionResult routes_correctly(const Problem& problem) {
  const RouteCall call(problem);
  check(call.run());
  return call.matches_reference();
}

TEST(MoeRouting, GivesTheDocumentedExample) {
  const RouteCall call({.ids = {0, 1, 2, 0, 1, -1, 0, 1}, .top_k = 2, .experts = 3, .tiles = 3});
  check(call.run());
  std::vector<int32_t> route_map{0, 1, 3, -1, -1, -1, -1, -1, 0, 2, 3, -1, -1, -1, -1, -1, 1};
  route_map.resize(24, -1);
  EXPECT_TRUE(call.tables.hold({{0, 1, 2}, {3, 11, 17}, 3, 24, route_map}));
  EXPECT_TRUE(call.inverse_map.memory.holds(int32_matrix({0, 8, 16, 1, 9, -1, 2, 10}, 2)));
}

TEST(MoeRouting, SortsByExpertTokenAndSlotAtEverySize) {
  // One warp, one block, several, runs of two rounds, the most in one step, and two steps.
  for (const int64_t tokens : {1, 4, 64, 65, 2100, 4096, 4097}) {
    for (const tilecast_dtype dtype : {int32, int64}) {
      EXPECT_TRUE(routes_correctly({.ids = uniform_ids(tokens, 8, 128, tokens),
                                    .tile_size = tokens < 100 ? 8 : 128,
                                    .dtype = dtype}));
    }
  }
  EXPECT_TRUE(routes_correctly({.ids = uniform_ids(50001, 7, 32, 1), .top_k = 7, .experts = 32}));
}

TEST(MoeRouting, TakesAnyNumberOfExperts) {
  for (const int64_t experts : {1, 129, 1024, 4096}) {
    const int64_t top_k = std::min<int64_t>(experts, 3);
    EXPECT_TRUE(routes_correctly({.ids = uniform_ids(701, top_k, experts, 2),
                                  .top_k = top_k,
                                  .experts = experts,
                                  .tile_size = 24}));
  }
  EXPECT_TRUE(routes_correctly({.ids = uniform_ids(4200, 8, 2000, 3), .experts = 2000}));
}

TEST(MoeRouting, SkipsIdsOfOtherRanks) {
  Random random(4);
  for (const tilecast_dtype dtype : {int32, int64}) {
    for (const int64_t first : {int64_t{0}, int64_t{64}, int64_t{INT32_MAX} - 31}) {
      std::vector<int64_t> strays{-1, first - 1, INT32_MIN, INT32_MAX};
      if (dtype == int64 || first + 32 <= INT32_MAX) strays.push_back(first + 32);
      if (dtype == int64) strays.insert(strays.end(), {first + (int64_t{1} << 32), INT64_MIN});
      std::vector<int64_t> ids(1203);
      for (int64_t& id : ids) {
        id = random.one_in(2) ? random.pick(strays) : first + random.between(0, 31);
      }
      EXPECT_TRUE(routes_correctly(
          {.ids = ids, .top_k = 3, .experts = 32, .dtype = dtype, .first_expert = first}));
    }
  }
}

TEST(MoeRouting, TakesIdsAtAnyAddress) {
  for (const tilecast_dtype dtype : {int32, int64}) {
    EXPECT_TRUE(
        routes_correctly({.ids = uniform_ids(300, 8, 128, 5), .dtype = dtype, .offset = 1}));
  }
}

TEST(MoeRouting, AllIdsMayBeTheSameOrSkippedOrAbsent) {
  EXPECT_TRUE(routes_correctly({.ids = std::vector<int64_t>(2400, 77)}));
  EXPECT_TRUE(routes_correctly({.ids = std::vector<int64_t>(2400, -1)}));
  EXPECT_TRUE(routes_correctly({.ids = {}, .tiles = 2}));
}

TEST(MoeRouting, RefusesTablesThatSomeRoutingWouldOverflow) {
  const std::vector<int64_t> ids = uniform_ids(200, 8, 20, 6);
  for (const int32_t tiles : {0, 1, 216}) {
    const RouteCall call({.ids = ids, .experts = 20, .tiles = tiles});
    EXPECT_TRUE(refused(call.run(), {"config.tile_batches", "[200, 8]", "217 tiles"}));
    EXPECT_TRUE(call.inverse_map.memory.untouched());
  }
  EXPECT_TRUE(routes_correctly({.ids = ids, .experts = 20, .tiles = 217}));
}

TEST(MoeRouting, RepeatedIdsAllGetRows) {
  const std::vector<int64_t> ids(32, 1);
  EXPECT_EQ(moe_most_tiles(8, 4, 2, 8), 5);
  EXPECT_TRUE(routes_correctly({.ids = ids, .top_k = 4, .experts = 2}));
  // Enough if each token's experts were distinct.
  const RouteCall call({.ids = ids, .top_k = 4, .experts = 2, .tiles = 2});
  EXPECT_TRUE(refused(call.run(), {"5 tiles"}));
}

TEST(MoeRouting, ManyIdsUseTheCallersWorkspace) {
  RouteCall call({.ids = uniform_ids(4100, 8, 128, 7), .tile_size = 128});
  const auto bytes = static_cast<int64_t>(moe_route_workspace_size(call.ids.tensor, 128));
  Held workspace(DeviceMatrix::output(TILECAST_DTYPE_UINT8, 1, bytes, {.offset = 1}));
  call.tables.config.set_tensor(TILECAST_CONFIG_WORKSPACE, workspace.tensor);
  check(call.run());
  EXPECT_TRUE(call.matches_reference());
  EXPECT_FALSE(workspace.memory.untouched());
  EXPECT_TRUE(workspace.memory.holds(workspace.memory.read()));

  call.ids.tensor.set_data(nullptr, int32, {4096, 8});
  EXPECT_EQ(moe_route_workspace_size(call.ids.tensor, 128), 0);
}

TEST(MoeRouting, MostTilesFitsEveryRouting) {
  EXPECT_EQ(moe_most_tiles(4, 8, 128, 8), 32);
  EXPECT_EQ(moe_most_tiles(4096, 8, 128, 128), 383);
  EXPECT_EQ(moe_most_tiles(0, 8, 128, 8), 0);
  Random random(8);
  for (int trial = 0; trial < 200; ++trial) {
    const int64_t experts = random.between(1, 12);
    const int64_t top_k = random.between(1, experts);
    const int64_t tokens = random.between(1, 40);
    const Routes routes =
        route_on_host(uniform_ids(tokens, top_k, experts, trial), top_k, experts, {8, 500});
    EXPECT_LE(routes.tables.live_tiles, moe_most_tiles(tokens, top_k, experts, 8));
  }
}

TEST(MoeRouting, TheDefaultTileHoldsMostExperts) {
  EXPECT_EQ(moe_tile_size(4, 8, 32), 8);
  EXPECT_EQ(moe_tile_size(64, 8, 128), 8);
  EXPECT_EQ(moe_tile_size(256, 8, 128), 32);
  EXPECT_EQ(moe_tile_size(64, 8, 32), 64);  // It holds a hot expert.
  for (const int64_t experts : {8, 24, 32, 128}) {
    for (int64_t tokens = 1; tokens < 600; ++tokens)
      ASSERT_LE(moe_tile_size(tokens, 8, experts), moe_tile_size(tokens + 1, 8, experts));
  }
  EXPECT_EQ(moe_tile_size(16, 8, 8), 16);  // No expert has more rows than there are tokens.
  EXPECT_EQ(moe_tile_size(4096, 8, 32), 128);
}

/// Expert e has `counts[e]` rows from `starts[e]` on.
products::Tables packed_tables(const std::vector<int64_t>& starts,
                               const std::vector<int64_t>& counts, Room room) {
  std::vector<std::vector<int32_t>> sources;
  for (size_t expert = 0; expert < counts.size(); ++expert) {
    auto& rows = sources.emplace_back(
        std::clamp<int64_t>(counts[expert], 0, int64_t{room.tiles} * room.tile_size));
    for (size_t i = 0; i < rows.size(); ++i) rows[i] = static_cast<int32_t>(starts[expert] + i);
  }
  return lay_out(sources, room);
}

TEST(MoeTables, FollowCountsAndOffsets) {
  Random random(9);
  for (const auto& [experts, dtype] : {std::pair{1, int32}, {70, int64}, {1000, int32}}) {
    std::vector<int64_t> counts(experts);
    for (int64_t& count : counts) count = random.pick({17, 0, 0, 1, 16, 100});
    std::vector<int64_t> offsets(experts + 1);
    std::partial_sum(counts.begin(), counts.end(), offsets.begin() + 1);
    const Room room{16, static_cast<int32_t>(moe_most_tiles(offsets.back(), 1, experts, 16)) + 1};
    for (const bool with_route_map : {false, true}) {
      const DeviceTables tables(room, with_route_map);
      moe_tables_from_counts(IntegerTensor(counts, dtype, {experts}).tensor, tables.config);
      EXPECT_TRUE(tables.hold(packed_tables(offsets, counts, room))) << experts;
    }
    for (int64_t& offset : offsets) offset += 5;
    const DeviceTables tables(room);
    moe_tables_from_offsets(IntegerTensor(offsets, dtype, {experts + 1}).tensor, tables.config);
    EXPECT_TRUE(tables.hold(packed_tables(offsets, counts, room))) << experts;
  }
}

TEST(MoeTables, NegativeAndHugeSizesAreSafe) {
  const Room room{8, 6};
  for (const auto& [dtype, huge] :
       {std::pair{int32, int64_t{INT32_MAX}}, {int64, int64_t{1} << 40}}) {
    // So many that the sum of their tiles wraps in 32 bits.
    std::vector<int64_t> counts(40, huge);
    counts[0] = 9;
    counts[1] = -huge;
    std::vector<int64_t> starts(counts.size(), 9);
    starts[0] = 0;
    const DeviceTables tables(room);
    moe_tables_from_counts(IntegerTensor(counts, dtype, {40}).tensor, tables.config);
    EXPECT_TRUE(tables.hold(packed_tables(starts, counts, room)));
  }
  const DeviceTables tables(room);
  moe_tables_from_offsets(IntegerTensor({-4, 9, 2, 5}, int32, {4}).tensor, tables.config);
  EXPECT_TRUE(tables.hold(packed_tables({0, 9, 2}, {9, 0, 3}, room)));
}

TEST(MoeRouting, BadArgumentsAreRefused) {
  const auto expect_refused = [](auto spoil, std::initializer_list<std::string_view> words,
                                 tilecast_status status = TILECAST_ERROR_INVALID_ARGUMENT) {
    RouteCall call({.ids = uniform_ids(4, 8, 128, 1)});
    spoil(call);
    EXPECT_TRUE(refused(call.run(), words, status));
    EXPECT_TRUE(call.tables.untouched());
    EXPECT_TRUE(call.inverse_map.memory.untouched());
  };
  const auto retype = [](Tensor& tensor, tilecast_dtype dtype, const std::vector<int64_t>& shape,
                         int64_t stride = 0) {
    tensor.set_data(tensor.slot(TILECAST_SLOT_DATA).data, dtype, shape, stride);
  };
  using Call = RouteCall&;
  expect_refused([&](Call c) { retype(c.ids.tensor, fp32, {4, 8}); },
                 {"tilecast_moe_route", "expert_ids.data is FP32", "INT32 or INT64"});
  expect_refused([&](Call c) { retype(c.ids.tensor, int32, {32}); }, {"[32]", "[tokens, top_k]"});
  expect_refused([&](Call c) { retype(c.ids.tensor, int32, {4, 4}, 8); }, {"must be dense"});
  expect_refused([&](Call c) { retype(c.inverse_map.tensor, int32, {8, 4}); },
                 {"inverse_map.data has shape [8, 4]", "[4, 8]"});
  expect_refused([](Call c) { c.p.experts = 0; }, {"experts is 0"});
  expect_refused([](Call c) { c.p.experts = 4097; }, {"4097", "4096"}, TILECAST_ERROR_UNSUPPORTED);
  expect_refused([](Call c) { c.tables.config.set_int(TILECAST_CONFIG_FIRST_EXPERT, INT32_MAX); },
                 {"config.first_expert"});
  expect_refused([](Call c) { c.tables.config.set_int(TILECAST_CONFIG_TILE_SIZE, 16); },
                 {"config.route_map", "32 tiles"});
  expect_refused(
      [&](Call c) {
        retype(c.ids.tensor, int32, {2, 4, 4});
        retype(c.inverse_map.tensor, int32, {4, 2, 4});
      },
      {"inverse_map.data has shape [4, 2, 4]", "leading axes"});
  expect_refused(
      [](Call c) {
        c.inverse_map.tensor.set_slot(TILECAST_SLOT_DATA, c.ids.tensor.slot(TILECAST_SLOT_DATA));
      },
      {"inverse_map.data overlaps expert_ids.data"});
  for (const auto option : {TILECAST_CONFIG_ROUTE_MAP, TILECAST_CONFIG_LIVE_TILES}) {
    expect_refused(
        [&](Call c) {
          check(tilecast_config_set_tensor(c.tables.config.handle(), option, nullptr));
        },
        {"is not set"});
  }
  int64_t tiles = 0;
  EXPECT_TRUE(refused(tilecast_moe_most_tiles(4, 8, 128, 12, &tiles), {"tile_size is 12"}));
  EXPECT_TRUE(refused(tilecast_moe_tile_size(-1, 8, 128, &tiles), {"tokens is -1"}));
}

TEST(MoeTables, CountsOnTheHostAreRefused) {
  TILECAST_SKIP_WITHOUT_GPU();
  const std::vector<int32_t> counts{1, 2, 3};
  Tensor tensor;
  tensor.set_data(counts.data(), int32, {3});
  const DeviceTables tables({8, 3});
  EXPECT_TRUE(
      refused(tilecast_moe_tables_from_counts(tensor.handle(), tables.config.handle(), nullptr),
              {"counts.data is host memory"}));
}

TEST(MoeKernels, CompileForEachKindOfGpu) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  for (const std::string spec : {"route experts=256 target=sm_80", "route int64=yes step=place",
                                 "route from=counts experts=1024", "combine width=2880 top-k=4"}) {
    EXPECT_FALSE(emit(spec, TILECAST_STAGE_CUBIN).empty()) << spec;
  }
}

}  // namespace
}  // namespace tilecast::test::experts
