#include <array>
#include <type_traits>
#include <utility>
#include <vector>

#include "tests/handles/helpers.h"

namespace tilecast::test::handles {
namespace {

template <class Owner>
constexpr bool move_only =
    !std::is_copy_constructible_v<Owner> && std::is_nothrow_move_constructible_v<Owner>;
static_assert(move_only<Tensor> && move_only<Config> && move_only<Memory> && move_only<Plan>);

TEST(Wrappers, ErrorCarriesStatusAndMessage) {
  try {
    Tensor().set_attribute(TILECAST_TENSOR_GROUP_SIZE, 0);
    FAIL() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), TILECAST_ERROR_INVALID_ARGUMENT);
    EXPECT_STREQ(error.what(),
                 "tilecast_tensor_set_attribute: group_size is 0, but must be at least 1");
  }
}

TEST(Wrappers, MovingHandsOverTheHandleAndDestroysTheOldOne) {
  Tensor target;
  tilecast_tensor replaced = target.handle();
  tilecast_tensor moved = nullptr;
  {
    Tensor source;
    moved = source.handle();
    target = std::move(source);
  }
  EXPECT_EQ(target.handle(), moved);
  EXPECT_EQ(probe(moved), TILECAST_OK);
  EXPECT_EQ(probe(replaced), TILECAST_ERROR_INVALID_HANDLE);
}

TEST(Wrappers, TablesAreListedAndSearched) {
  EXPECT_STREQ(table_rows(tilecast_scale_layout_table).front().name, "row-major");
  EXPECT_EQ(dtype_info(recipe_info(TILECAST_RECIPE_NVFP4).codes[0]).bits, 4);
  EXPECT_THROW(dtype_info(static_cast<tilecast_dtype>(-1)), Error);
}

TEST(Wrappers, APlanRunsOnOtherMemoryAndAFailureEndsPlanning) {
  EXPECT_THROW(Plan({}, [] { quantize(Tensor(), Tensor()); }), Error);

  using Values = std::array<float, 4>;
  alignas(16) Values first{1, 2, 3, 4}, second{5, 6, 7, 8}, result{};
  const auto plain = [](Values& values) {
    Tensor tensor;
    tensor.set_attribute(TILECAST_TENSOR_DEVICE, TILECAST_DEVICE_EMULATOR)
        .set_data(values.data(), TILECAST_DTYPE_FP32, {2, 2});
    return tensor;
  };
  const Plan plan({{&first, sizeof first}, {&result, sizeof result}},
                  [&] { transpose(plain(first), plain(result)); });
  EXPECT_EQ(result, (Values{1, 3, 2, 4}));
  plan.run({&second, &first});
  EXPECT_EQ(first, (Values{5, 7, 6, 8}));
  EXPECT_THROW(plan.run({&second}), Error);
}

TEST(Wrappers, BufferCountsBytesUpToItsLastElement) {
  EXPECT_EQ(Buffer(nullptr, TILECAST_DTYPE_BF16, {2, 3, 5}).bytes(), 60U);
  EXPECT_EQ(Buffer(nullptr, TILECAST_DTYPE_BF16, {2, 3, 5}, 8).bytes(), 90U);
  EXPECT_EQ(Buffer(nullptr, TILECAST_DTYPE_BF16, {0, 5}, 8).bytes(), 0U);
  EXPECT_EQ(Buffer(nullptr, TILECAST_DTYPE_BF16, {5, 0}, 8).bytes(), 0U);
  EXPECT_EQ(Buffer(nullptr, TILECAST_DTYPE_FP32, {}).bytes(), 4U);
  EXPECT_EQ(Buffer(nullptr, TILECAST_DTYPE_E2M1, {11}).bytes(), 6U);
  EXPECT_THROW(Buffer(nullptr, TILECAST_DTYPE_FP32, std::vector<int64_t>(16, 1)), Error);
}

TEST(Wrappers, MemoryFillsAndCopiesWithinItsSize) {
  Memory memory;
  memory = Memory(4, TILECAST_DEVICE_EMULATOR);
  std::array<uint8_t, 5> bytes{1, 2, 3, 4, 5};
  memory.fill(9);
  memory.copy_from(bytes.data(), 2);
  EXPECT_THROW(memory.copy_from(bytes.data(), 5), Error);
  EXPECT_THROW(memory.copy_to(bytes.data(), 5), Error);
  memory.copy_to(bytes.data(), 4);
  EXPECT_EQ(bytes, (std::array<uint8_t, 5>{1, 2, 9, 9, 5}));
  EXPECT_EQ(memory.device(), TILECAST_DEVICE_EMULATOR);
}

}  // namespace
}  // namespace tilecast::test::handles
