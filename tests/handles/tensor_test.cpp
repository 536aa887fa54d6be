#include <array>
#include <limits>
#include <random>
#include <tuple>
#include <vector>

#include "tests/handles/helpers.h"

namespace tilecast::test::handles {
namespace {

using Extents = std::vector<int64_t>;

constexpr int slots = TILECAST_SLOT_ZERO_POINT + 1;
constexpr int64_t huge = int64_t{1} << 40;
constexpr int64_t largest = std::numeric_limits<int64_t>::max();

auto fields(const Buffer& buffer) {
  return std::tuple(buffer.data, int{buffer.dtype}, buffer.extents(), buffer.row_stride);
}

Buffer empty() { return {nullptr, TILECAST_DTYPE_FP32, {0}}; }

TEST(TensorSlots, StartEmptyAndCanBeEmptied) {
  Tensor tensor;
  float value = 0;
  for (int index = 0; index < slots; ++index) {
    const tilecast_slot slot{index};
    EXPECT_EQ(fields(tensor.slot(slot)), fields(empty()));
    tensor.set_slot(slot, {&value, TILECAST_DTYPE_E4M3, {1, 2}, 4}).clear_slot(slot);
    EXPECT_EQ(fields(tensor.slot(slot)), fields(empty()));
  }
}

TEST(TensorSlots, ReadBackAsSetAndDoNotDisturbEachOther) {
  std::mt19937 random(1);
  std::array<char, 64> memory{};
  Tensor tensor;
  std::vector<Buffer> expected(slots, empty());
  for (int step = 0; step < 500; ++step) {
    Extents extents(random() % (TILECAST_MAX_RANK + 1));
    for (int64_t& extent : extents) extent = static_cast<int64_t>(random() % 8);
    Buffer buffer(&memory[random() % memory.size()], tilecast_dtype(random() % 11), extents);
    if (random() % 2 == 0) buffer.row_stride = buffer.width() + static_cast<int64_t>(random() % 3);
    const auto changed = tilecast_slot(random() % slots);
    tensor.set_slot(changed, buffer);
    expected[changed] = buffer;
    for (int slot = 0; slot < slots; ++slot) {
      ASSERT_EQ(fields(tensor.slot(tilecast_slot{slot})), fields(expected[slot])) << step;
    }
  }
}

TEST(TensorSlots, BadBufferIsRefusedAndChangesNothing) {
  float value = 0;
  const Buffer before(&value, TILECAST_DTYPE_FP32, {1, 1}, 3);
  Tensor tensor;
  tensor.set_slot(TILECAST_SLOT_SCALE_INV, before);
  const auto set = [&](int dtype, const Extents& extents, int64_t stride = 0) {
    const Buffer buffer(nullptr, tilecast_dtype{dtype}, extents, stride);
    return tilecast_tensor_set_slot(tensor.handle(), TILECAST_SLOT_SCALE_INV, &buffer);
  };
  constexpr int bf16 = TILECAST_DTYPE_BF16;
  EXPECT_TRUE(bad_argument(set(-1, {4}), "scale_inv has dtype -1"));
  EXPECT_TRUE(bad_argument(set(1000, {4}), "scale_inv has dtype 1000"));
  EXPECT_TRUE(bad_argument(set(bf16, {4, -2}), "shape [4, -2]"));
  EXPECT_TRUE(bad_argument(set(bf16, {4, 8}, 7), "row_stride 7, but needs at least its width, 8"));
  EXPECT_TRUE(bad_argument(set(bf16, {4, 8}, -8), "row_stride -8"));
  EXPECT_TRUE(bad_argument(set(bf16, {huge, huge}), "2^63 bytes"));
  EXPECT_TRUE(bad_argument(set(bf16, {huge, huge, 0}), "2^63 bytes"));
  EXPECT_TRUE(bad_argument(set(bf16, {0, huge, huge}), "2^63 bytes"));
  EXPECT_TRUE(bad_argument(set(bf16, {huge, 1}, huge), "2^63 bytes"));
  EXPECT_TRUE(bad_argument(set(bf16, {largest / 2 + 1}), "2^63 bytes"));
  EXPECT_TRUE(bad_argument(set(bf16, {}, largest), "2^63 bytes"));
  for (const int rank : {-1, TILECAST_MAX_RANK + 1}) {
    Buffer buffer = before;
    buffer.rank = rank;
    EXPECT_TRUE(bad_argument(
        tilecast_tensor_set_slot(tensor.handle(), TILECAST_SLOT_SCALE_INV, &buffer), "has rank"));
  }
  EXPECT_EQ(fields(tensor.slot(TILECAST_SLOT_SCALE_INV)), fields(before));
  EXPECT_EQ(set(bf16, {largest / 2}), TILECAST_OK);
}

TEST(TensorSlots, UnknownSlotAndNullResultAreRefused) {
  const Tensor tensor;
  Buffer buffer = empty();
  for (const tilecast_slot slot : {tilecast_slot{-1}, tilecast_slot{1000}}) {
    EXPECT_TRUE(bad_argument(tilecast_tensor_set_slot(tensor.handle(), slot, &buffer), "slot is"));
    EXPECT_TRUE(bad_argument(tilecast_tensor_get_slot(tensor.handle(), slot, &buffer), "slot is"));
  }
  EXPECT_TRUE(bad_argument(tilecast_tensor_get_slot(tensor.handle(), TILECAST_SLOT_DATA, nullptr),
                           "buffer is null"));
  EXPECT_TRUE(bad_argument(tilecast_tensor_get_shape(tensor.handle(), nullptr), "shape is null"));
}

TEST(TensorShape, ComesFromDataOrElseFromColumnwiseData) {
  char memory = 0;
  Tensor tensor;
  EXPECT_EQ(fields(tensor.shape()), fields(empty()));
  tensor.set_slot(TILECAST_SLOT_COLUMNWISE_DATA, {&memory, TILECAST_DTYPE_E5M2, {2, 3, 4}, 8});
  EXPECT_EQ(fields(tensor.shape()), fields({nullptr, TILECAST_DTYPE_E5M2, {3, 4, 2}}));
  tensor.set_data(nullptr, TILECAST_DTYPE_E4M3, {0, 5}, 8);
  EXPECT_EQ(fields(tensor.shape()), fields({nullptr, TILECAST_DTYPE_E4M3, {0, 5}}));
  tensor.set_data(&memory, TILECAST_DTYPE_UINT8, {});
  EXPECT_EQ(fields(tensor.shape()), fields({nullptr, TILECAST_DTYPE_UINT8, {}}));
}

TEST(TensorShape, IsNotRotatedForUntransposedOrGroupedData) {
  const Buffer stored(nullptr, TILECAST_DTYPE_E4M3, {6, 4});
  Tensor tensor;
  tensor.set_slot(TILECAST_SLOT_COLUMNWISE_DATA, stored);
  tensor.set_attribute(TILECAST_TENSOR_COLUMNWISE_TRANSPOSED, 0);
  EXPECT_EQ(fields(tensor.shape()), fields(stored));
  tensor.set_attribute(TILECAST_TENSOR_COLUMNWISE_TRANSPOSED, 1)
      .set_attribute(TILECAST_TENSOR_MEMBERS, 2);
  EXPECT_EQ(fields(tensor.shape()), fields(stored));
}

TEST(TensorAttributes, HaveDefaultsAndKeepTheirValueWhenRefused) {
  struct Case {
    tilecast_tensor_attribute attribute;
    const char* name;
    int64_t initial, good;
    Extents bad;
  };
  const std::vector<Case> cases{
      {TILECAST_TENSOR_RECIPE,
       "recipe",
       TILECAST_RECIPE_PER_ROW,
       TILECAST_RECIPE_INT4,
       {-1, 10, 1000, huge}},
      {TILECAST_TENSOR_DEVICE,
       "device",
       TILECAST_DEVICE_AUTO,
       TILECAST_DEVICE_EMULATOR,
       {-3, huge}},
      {TILECAST_TENSOR_GROUP_SIZE, "group_size", 128, huge, {0, -128}},
      {TILECAST_TENSOR_SCALE_LAYOUT,
       "scale_layout",
       TILECAST_SCALES_ROW_MAJOR,
       TILECAST_SCALES_SWIZZLED_8X4,
       {-1, 6, 1000, huge}},
      {TILECAST_TENSOR_COLUMNWISE_TRANSPOSED, "columnwise_transposed", 1, 0, {-1, 2}},
      {TILECAST_TENSOR_MEMBERS, "members", 0, 4096, {-1, 4097}},
      {TILECAST_TENSOR_MEMBER_ALIGNMENT, "member_alignment", 1, 128, {0, -16, 3, 48}},
      {TILECAST_TENSOR_WEIGHT_ORDER, "weight_order", 0, TILECAST_ORDER_FOR_FP8, {-1, 3}},
  };
  Tensor tensor(TILECAST_RECIPE_PER_ROW);
  for (const Case& each : cases) {
    EXPECT_EQ(tensor.attribute(each.attribute), each.initial) << each.name;
    tensor.set_attribute(each.attribute, each.good);
    for (const int64_t bad : each.bad) {
      EXPECT_TRUE(bad_argument(tilecast_tensor_set_attribute(tensor.handle(), each.attribute, bad),
                               each.name + (" is " + std::to_string(bad))));
    }
    EXPECT_EQ(tensor.attribute(each.attribute), each.good) << each.name;
  }
  EXPECT_TRUE(bad_argument(
      tilecast_tensor_set_attribute(tensor.handle(), tilecast_tensor_attribute{1000}, 0),
      "attribute is 1000"));
}

TEST(Dtypes, KnowTheirBits) {
  std::vector<int> bits;
  for (int dtype = -1; dtype <= TILECAST_DTYPE_E2M1; ++dtype) {
    bits.push_back(tilecast_dtype_bits(tilecast_dtype{dtype}));
  }
  EXPECT_EQ(bits, (std::vector{0, 8, 16, 32, 64, 32, 16, 16, 8, 8, 8, 4}));
  EXPECT_EQ(tilecast_dtype_bits(tilecast_dtype{1000}), 0);
}

}  // namespace
}  // namespace tilecast::test::handles
