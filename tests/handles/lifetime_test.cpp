#include <algorithm>
#include <array>
#include <cstdlib>
#include <random>
#include <set>
#include <thread>
#include <vector>

#include "tests/handles/helpers.h"

namespace tilecast::test::handles {
namespace {

constexpr tilecast_recipe any_recipe = TILECAST_RECIPE_PER_ROW;

tilecast_tensor create() {
  tilecast_tensor tensor = nullptr;
  check(tilecast_tensor_create(any_recipe, &tensor));
  return tensor;
}

tilecast_tensor destroyed() { return Tensor().handle(); }

void tag(tilecast_tensor tensor, int64_t value) {
  check(tilecast_tensor_set_attribute(tensor, TILECAST_TENSOR_GROUP_SIZE, value));
}

int64_t tag_of(tilecast_tensor tensor) {
  int64_t value = 0;
  check(tilecast_tensor_get_attribute(tensor, TILECAST_TENSOR_GROUP_SIZE, &value));
  return value;
}

TEST(HandleLifetime, NullIsIgnoredByDestroyAndRefusedElsewhere) {
  EXPECT_EQ(tilecast_tensor_destroy(nullptr), TILECAST_OK);
  EXPECT_EQ(tilecast_config_destroy(nullptr), TILECAST_OK);
  EXPECT_TRUE(bad_handle(probe(nullptr), "tensor is null"));
  EXPECT_TRUE(bad_argument(tilecast_tensor_create(any_recipe, nullptr), "tensor is null"));
  EXPECT_TRUE(bad_argument(tilecast_config_create(nullptr), "config is null"));
}

TEST(HandleLifetime, StaleHandleStaysStaleWhenItsEntryIsReused) {
  tilecast_tensor stale = destroyed();
  for (int reuse = 0; reuse < 70000; ++reuse) ASSERT_NE(Tensor().handle(), stale);
  const Tensor successor;
  EXPECT_TRUE(bad_handle(probe(stale), "has been destroyed"));
  EXPECT_TRUE(bad_handle(tilecast_tensor_destroy(stale), "has been destroyed"));
  EXPECT_EQ(probe(successor.handle()), TILECAST_OK);
}

TEST(HandleLifetime, NoHandleComesBackAfterItsGenerationsRunOut) {
  tilecast_config stale = Config().handle();
  int repeats = 0;
  for (int reuse = 0; reuse < (1 << 24) + 2; ++reuse) {
    const Config config;
    repeats += config.handle() == stale ? 1 : 0;
  }
  EXPECT_EQ(repeats, 0);
  EXPECT_TRUE(bad_handle(tilecast_config_destroy(stale), "config that has been destroyed"));
}

TEST(HandleLifetime, ReusedEntryStartsFresh) {
  Tensor()
      .set_data(nullptr, TILECAST_DTYPE_BF16, {2, 3, 4, 5})
      .set_attribute(TILECAST_TENSOR_GROUP_SIZE, 7);
  const Tensor tensor;
  EXPECT_EQ(tensor.shape().extents(), std::vector<int64_t>{0});
  EXPECT_EQ(tag_of(tensor.handle()), 128);
}

TEST(HandleLifetime, WrongKindIsRefused) {
  const Tensor tensor;
  const Config config;
  EXPECT_TRUE(bad_handle(probe(reinterpret_cast<tilecast_tensor>(config.handle())),
                         "is a config, but must be a tensor"));
  EXPECT_TRUE(
      bad_handle(tilecast_config_destroy(reinterpret_cast<tilecast_config>(tensor.handle())),
                 "is a tensor, but must be a config"));
}

TEST(HandleLifetime, ValuesNeverIssuedAreRefused) {
  const Tensor tensor;
  int local = 0;
  EXPECT_TRUE(bad_handle(probe(reinterpret_cast<tilecast_tensor>(&local)), "never issued"));
  EXPECT_TRUE(bad_handle(probe(reinterpret_cast<tilecast_tensor>(1)), "never issued"));
  const auto live = reinterpret_cast<uintptr_t>(tensor.handle());
  for (int bit = 0; bit < 64; ++bit) {
    auto* damaged = reinterpret_cast<tilecast_tensor>(live ^ (uintptr_t{1} << bit));
    EXPECT_EQ(probe(damaged), TILECAST_ERROR_INVALID_HANDLE) << "bit " << bit;
  }
}

TEST(HandleBatch, CreatesNoneOnFailure) {
  std::array<tilecast_tensor, 2> tensors{};
  EXPECT_TRUE(bad_argument(tilecast_tensor_create_batch(tilecast_recipe{-1}, 2, tensors.data()),
                           "recipe is -1"));
  EXPECT_TRUE(failed_with(tilecast_tensor_create_batch(any_recipe, size_t{1} << 40, tensors.data()),
                          TILECAST_ERROR_OUT_OF_MEMORY, "at most"));
  EXPECT_EQ(tensors, (std::array<tilecast_tensor, 2>{}));
}

TEST(HandleBatch, OnlyAnEmptyListMayBeNull) {
  EXPECT_EQ(tilecast_tensor_create_batch(any_recipe, 0, nullptr), TILECAST_OK);
  EXPECT_EQ(tilecast_tensor_destroy_batch(nullptr, 0), TILECAST_OK);
  EXPECT_TRUE(bad_argument(tilecast_tensor_create_batch(any_recipe, 1, nullptr), "is null"));
  EXPECT_TRUE(bad_argument(tilecast_tensor_destroy_batch(nullptr, 1), "is null"));
}

TEST(HandleBatch, DestroysAllOrNone) {
  tilecast_tensor first = create();
  tilecast_tensor second = create();
  const auto destroy = [](const std::vector<tilecast_tensor>& tensors) {
    return tilecast_tensor_destroy_batch(tensors.data(), tensors.size());
  };
  EXPECT_TRUE(bad_handle(destroy({first, second, first}), "tensors[2] is listed twice"));
  EXPECT_TRUE(bad_handle(destroy({first, destroyed()}), "tensors[1] is a tensor that has been"));
  EXPECT_EQ(destroy({first, nullptr, second, nullptr}), TILECAST_OK);
  EXPECT_EQ(probe(first), TILECAST_ERROR_INVALID_HANDLE);
  EXPECT_EQ(probe(second), TILECAST_ERROR_INVALID_HANDLE);
}

TEST(HandleBatch, AMillionLiveAtOnce) {
  constexpr int count = 1'000'000;
  std::vector<tilecast_tensor> tensors(count);
  ASSERT_EQ(tilecast_tensor_create_batch(any_recipe, count, tensors.data()), TILECAST_OK);
  for (int i = 0; i < count; ++i) tag(tensors[i], i + 1);
  for (int i = 0; i < count; ++i) ASSERT_EQ(tag_of(tensors[i]), i + 1);
  EXPECT_EQ(tilecast_tensor_destroy_batch(tensors.data(), count), TILECAST_OK);
}

/// Creates and destroys tensors at random, and counts those that lost their own value.
int churn(int seed, tilecast_tensor shared) {
  std::mt19937 random(seed);
  std::vector<std::pair<tilecast_tensor, int64_t>> owned;
  int wrong = 0;
  for (int64_t step = 1; step <= 20000 || !owned.empty(); ++step) {
    if (step <= 20000 && (owned.empty() || random() % 3 != 0)) {
      owned.emplace_back(create(), step * 16 + seed);
      tag(owned.back().first, owned.back().second);
    } else {
      std::swap(owned[random() % owned.size()], owned.back());
      wrong += tag_of(owned.back().first) != owned.back().second ? 1 : 0;
      check(tilecast_tensor_destroy(owned.back().first));
      owned.pop_back();
    }
    wrong += tag_of(shared) != 128 ? 1 : 0;
  }
  return wrong;
}

TEST(HandleThreads, KeepTheirOwnValuesWhileTheTableGrows) {
  const Tensor shared;
  std::array<int, 4> wrong{};
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int i = 0; i < 4; ++i)
    threads.emplace_back([&, i] { wrong[i] = churn(i, shared.handle()); });
  threads.clear();
  EXPECT_EQ(wrong, (std::array<int, 4>{}));
}

TEST(HandleThreads, EntriesThatOneThreadFreesServeAnother) {
  std::set<uint32_t> entries;
  std::vector<tilecast_tensor> tensors(10'000);
  for (int round = 0; round < 4; ++round) {
    std::jthread([&] { std::ranges::generate(tensors, create); }).join();
    for (tilecast_tensor each : tensors) {
      // The low half of a handle names its entry.
      entries.insert(static_cast<uint32_t>(reinterpret_cast<uintptr_t>(each)));
      check(tilecast_tensor_destroy(each));
    }
  }
  EXPECT_LT(entries.size(), 2 * tensors.size());
}

TEST(HandleThreads, ExactlyOneRacingDestroyWins) {
  std::vector<tilecast_tensor> tensors(2000);
  std::ranges::generate(tensors, create);
  const auto destroy_all = [&] {
    return std::ranges::count_if(
        tensors, [](tilecast_tensor each) { return tilecast_tensor_destroy(each) == TILECAST_OK; });
  };
  std::ptrdiff_t theirs = 0;
  std::thread other([&] { theirs = destroy_all(); });
  const std::ptrdiff_t ours = destroy_all();
  other.join();
  EXPECT_EQ(ours + theirs, std::ssize(tensors));
}

void exit_while_using_handles() {
  static tilecast_tensor survivor = nullptr;
  // Registered before the first call, so it runs after any destructor that the library registers.
  std::atexit([] {
    const bool works = probe(survivor) == TILECAST_OK && bad_handle(probe(nullptr), "is null");
    std::_Exit(works ? 0 : 1);
  });
  survivor = create();
  probe(nullptr);
  std::exit(2);
}

TEST(HandleLifetime, HandlesAndErrorsWorkInExitHandlers) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_while_using_handles(), testing::ExitedWithCode(0), "");
}

TEST(LastError, NamesTheCallAndBelongsToItsThread) {
  probe(nullptr);
  const char* ours = tilecast_last_error();
  std::thread([] {
    EXPECT_STREQ(tilecast_last_error(), "");
    tilecast_config_create(nullptr);
    EXPECT_STREQ(tilecast_last_error(), "tilecast_config_create: config is null");
  }).join();
  EXPECT_EQ(probe(Tensor().handle()), TILECAST_OK);
  EXPECT_EQ(tilecast_last_error(), ours);
  EXPECT_STREQ(ours, "tilecast_tensor_get_attribute: tensor is null, but must be a tensor");
}

}  // namespace
}  // namespace tilecast::test::handles
