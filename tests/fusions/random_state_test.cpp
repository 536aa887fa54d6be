#include <algorithm>
#include <limits>
#include <thread>

#include "tests/runtime/driver.h"
#include "tests/support/integers.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

constexpr int64_t seed = -0x123456789ABCDEF;

struct RandomState {
  explicit RandomState(int64_t first = 0, int64_t offset = 0) : words({first, offset}) {
    tensor.set_slot(TILECAST_SLOT_DATA, words.buffer());
  }

  Integers words;
  Tensor tensor = make_tensor();
};

tilecast_status reserve(const RandomState& generator, int64_t count, const RandomState& state,
                        tilecast_stream stream = nullptr) {
  return tilecast_reserve_random(generator.tensor.handle(), count, state.tensor.handle(), stream);
}

std::vector<int64_t> at(int64_t offset) { return {seed, offset}; }

TEST(RandomState, RangesFollowEachOtherAndCarry) {
  constexpr int64_t most = std::numeric_limits<uint32_t>::max();
  int64_t offset = most - 2;
  const RandomState generator(seed, offset);
  const RandomState state;
  for (const int64_t count : std::initializer_list<int64_t>{1, 2, 1000, most, most / 2 + 1, most}) {
    check(reserve(generator, count, state));
    EXPECT_EQ(state.words.read(), at(offset));
    offset += count;
    EXPECT_EQ(generator.words.read(), at(offset));
  }
}

TEST(RandomState, ThreadsGetRangesThatTileTheOffsets) {
  constexpr int threads = 4;
  constexpr int calls = 200;
  const RandomState generator(seed);
  const std::vector<RandomState> states(size_t{threads} * calls);
  {
    std::vector<std::jthread> workers;
    workers.reserve(threads);
    for (int thread = 0; thread < threads; ++thread) {
      workers.emplace_back([&, thread] {
        for (int call = 0; call < calls; ++call) {
          const RandomState& state = states[thread * calls + call];
          EXPECT_EQ(reserve(generator, thread + 1, state, CU_STREAM_PER_THREAD), TILECAST_OK);
        }
        EXPECT_EQ(tilecast_stream_synchronize(device(), CU_STREAM_PER_THREAD), TILECAST_OK);
      });
    }
  }
  std::vector<std::pair<int64_t, int64_t>> ranges;
  ranges.reserve(states.size());
  for (size_t index = 0; index < states.size(); ++index) {
    ranges.emplace_back(states[index].words.read()[1], index / calls + 1);
  }
  std::ranges::sort(ranges);
  int64_t end = 0;
  for (const auto& [start, count] : ranges) {
    ASSERT_EQ(start, end);
    end += count;
  }
  EXPECT_EQ(generator.words.read(), at(end));
}

TEST(RandomState, EachReplayOfAGraphGetsANewRange) {
  TILECAST_SKIP_WITHOUT_GPU();
  const SideStream stream;
  const RandomState generator(seed);
  const RandomState first;
  const RandomState second;
  const Graph graph(stream, [&] {
    check(reserve(generator, 3, first, stream.get()));
    check(reserve(generator, 2, second, stream.get()));
  });
  for (const int64_t offset : {0, 5, 10}) {
    graph.replay();
    EXPECT_EQ(first.words.read(), at(offset));
    EXPECT_EQ(second.words.read(), at(offset + 3));
  }
}

TEST(RandomState, RefusesAWrongArgumentByName) {
  RandomState generator(seed, 9);
  RandomState state(seed, 4);
  for (const int64_t count : std::initializer_list<int64_t>{0, -1, int64_t{1} << 32}) {
    EXPECT_TRUE(refused(reserve(generator, count, state), {"count"}));
  }
  for (const auto& [name, spoiled] : {std::pair{"generator", &generator}, {"state", &state}}) {
    const Buffer good = spoiled->words.buffer();
    for (const Buffer& bad :
         {Buffer(good.data, TILECAST_DTYPE_INT32, {2}), Buffer(good.data, good.dtype, {1}),
          Buffer(static_cast<char*>(good.data) + 4, good.dtype, {2})}) {
      spoiled->tensor.set_slot(TILECAST_SLOT_DATA, bad);
      EXPECT_TRUE(refused(reserve(generator, 1, state), {name}));
    }
    spoiled->tensor.set_slot(TILECAST_SLOT_DATA, good);
  }
  EXPECT_EQ(generator.words.read(), at(9));
  EXPECT_EQ(state.words.read(), at(4));
}

}  // namespace
}  // namespace tilecast::test
