// Members of a list that share memory.
#include <algorithm>

#include "tests/support/data.h"
#include "tests/support/device.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

struct Rectangle {
  int64_t row;
  int64_t column;
  int64_t rows;
  int64_t width;

  bool meets(const Rectangle& other) const {
    return row < other.row + other.rows && other.row < row + rows &&
           column < other.column + other.width && other.column < column + width;
  }
};

/// Casts between parts of one BF16 matrix.
class Sheet {
 public:
  Sheet(int64_t rows, int64_t pitch) : pitch_(pitch), memory_(2 * rows * pitch, device()) {
    memory_.fill(0);
  }

  void add(const Rectangle& input, const Rectangle& output) {
    inputs_.push_back(tensor_at(input));
    outputs_.push_back(tensor_at(output));
  }

  tilecast_status cast() const {
    const tilecast_status status =
        tilecast_quantize_list(inputs_.data(), outputs_.data(), inputs_.size(), nullptr, nullptr);
    check(tilecast_stream_synchronize(device(), nullptr));
    return status;
  }

 private:
  tilecast_tensor tensor_at(const Rectangle& part) {
    const auto* start = static_cast<uint16_t*>(memory_.data()) + part.row * pitch_ + part.column;
    return tensors_.emplace_back(make_tensor())
        .set_data(start, TILECAST_DTYPE_BF16, {part.rows, part.width}, pitch_)
        .handle();
  }

  int64_t pitch_;
  Memory memory_;
  std::vector<Tensor> tensors_;
  TensorList inputs_;
  TensorList outputs_;
};

TEST(ListOverlaps, AreRefusedJustWhereAMemberWritesAnothersElement) {
  Random random(5);
  int accepted = 0;
  constexpr int trials = 300;
  for (int trial = 0; trial < trials; ++trial) {
    Sheet sheet(24, 64);
    std::vector<Rectangle> read;
    std::vector<Rectangle> written;
    bool overlap = false;
    while (read.size() < 5) {
      const int64_t rows = random.between(1, 4);
      const auto draw = [&] {
        return Rectangle{random.between(0, 24 - rows), 8 * random.between(0, 6), rows, 16};
      };
      const Rectangle input = draw();
      const Rectangle output = draw();
      if (input.meets(output)) continue;
      const auto any_meets = [](const std::vector<Rectangle>& parts, const Rectangle& part) {
        return std::ranges::any_of(parts, [&](const Rectangle& it) { return it.meets(part); });
      };
      overlap = overlap || any_meets(written, input) || any_meets(written, output) ||
                any_meets(read, output);
      read.push_back(input);
      written.push_back(output);
      sheet.add(input, output);
    }
    if (overlap) {
      ASSERT_TRUE(refused(sheet.cast(), {"list member", "overlaps", "of member"})) << trial;
    } else {
      ASSERT_EQ(sheet.cast(), TILECAST_OK) << trial << ": " << tilecast_last_error();
      ++accepted;
    }
  }
  EXPECT_GT(accepted, 10);
  EXPECT_LT(accepted, trials - 10);
}

TEST(ListOverlaps, ManyMembersMayReadOneInputAndWriteNeighbouringColumns) {
  constexpr int64_t count = 200;
  Sheet sheet(2, 16 * (count + 1));
  for (int64_t member = 1; member <= count; ++member) {
    sheet.add({0, 0, 2, 16}, {0, 16 * member, 2, 16});
  }
  EXPECT_EQ(sheet.cast(), TILECAST_OK) << tilecast_last_error();
  sheet.add({0, 0, 1, 16}, {1, 48, 1, 16});
  EXPECT_TRUE(refused(sheet.cast(), {"list member 200: output.data overlaps output.data", "2,"}));
}

TEST(ListOverlaps, ScalesAndAmaxesCountInEveryListCall) {
  const Memory memory(4096, device());
  const auto at = [&](int64_t offset) { return static_cast<char*>(memory.data()) + offset; };
  std::vector<Tensor> values;
  std::vector<Tensor> codes;
  for (const int64_t start : {0, 1024}) {
    values.emplace_back(make_tensor()).set_data(at(start), TILECAST_DTYPE_BF16, {2, 16});
    codes.emplace_back(make_tensor())
        .set_data(at(start + 256), TILECAST_DTYPE_E4M3, {2, 16})
        .set_planned_slot(TILECAST_SLOT_SCALE_INV, at(start + 512))
        .set_planned_slot(TILECAST_SLOT_AMAX, at(2048));
  }
  const TensorList wide{values[0].handle(), values[1].handle()};
  const TensorList narrow{codes[0].handle(), codes[1].handle()};
  EXPECT_TRUE(refused(tilecast_quantize_list(wide.data(), narrow.data(), 2, nullptr, nullptr),
                      {"output.amax overlaps output.amax of member 0"}));
  EXPECT_TRUE(refused(tilecast_compute_amax_list(wide.data(), narrow.data(), 2, nullptr, nullptr),
                      {"output.amax overlaps output.amax of member 0"}));
  codes[1].set_planned_slot(TILECAST_SLOT_SCALE_INV, at(32));
  EXPECT_TRUE(refused(tilecast_dequantize_list(narrow.data(), wide.data(), 2, nullptr),
                      {"input.scale_inv overlaps output.data of member 0"}));
}

}  // namespace
}  // namespace tilecast::test
