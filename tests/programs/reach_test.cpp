// A result that stands for more of the domain than its tile sees is right, or is refused.
#include <gmock/gmock.h>

#include "tests/programs/helpers.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

/// Each test holds along the rows, and then with everything turned, down the columns.
class ProgramReach : public testing::TestWithParam<bool> {
 protected:
  static std::string pair(int64_t length, int64_t across, const char* between) {
    if (GetParam()) std::swap(length, across);
    return fmt::format("{}{}{}", across, between, length);
  }
  static std::string view(int64_t per) {
    return fmt::format("!tile.view<f32, per = [{}]>", pair(per, 1, ", "));
  }
  static std::string tensor(int64_t length) {
    return fmt::format("tensor<{}xf32>", pair(length, 1, "x"));
  }
  static std::string reduce(const char* name, const char* how, int64_t length, int64_t block) {
    return fmt::format("{} = tile.reduce {} over [{}] : {} -> {}\n", name, how,
                       pair(block, 1, ", "), tensor(length), tensor(length / block));
  }
  static std::string spread(int64_t blocks, int64_t tile) {
    return fmt::format("%y = tile.broadcast %r : {} -> {}\n", tensor(blocks), tensor(tile));
  }

  /// Loads %x from a view of `in_per`, and stores the %y of `body` to one of `out_per`. The input's
  /// last entry is 40, and the others are 1.
  tilecast_status run(int64_t tile, int64_t in_per, const std::string& body, int64_t out_per,
                      int64_t length) {
    const auto entries = [](int64_t extent, int64_t per) {
      return per == 0 ? 1 : (extent + per - 1) / per;
    };
    const std::string text =
        program_text(fmt::format("%in: {}, %out: {}", view(in_per), view(out_per)),
                     GetParam() ? tile : 1, GetParam() ? 1 : tile,
                     fmt::format("%x = tile.load %in : {} -> {}\n{}tile.store %y, %out : {} -> {}",
                                 view(in_per), tensor(entries(tile, in_per)), body,
                                 tensor(entries(tile, out_per)), view(out_per)));
    Matrix x = Matrix::zeros(TILECAST_DTYPE_FP32, 1, entries(length, in_per));
    for (int64_t i = 0; i < x.width; ++i) x.set(0, i, i + 1 == x.width ? 40 : 1);
    const auto input = DeviceMatrix::input(x);
    const auto output = DeviceMatrix::output(TILECAST_DTYPE_FP32, 1, entries(length, out_per));
    const tilecast_status status =
        try_launch(Program(text), GetParam() ? length : 1, GetParam() ? 1 : length,
                   {input.buffer(), output.buffer()});
    EXPECT_EQ(static_cast<bool>(output.untouched()), status != TILECAST_OK);
    result_ = output.read();
    return status;
  }

  Matrix result_;
};

TEST_P(ProgramReach, AnEntryForMoreThanATileNeedsADomainWithinOne) {
  const std::string amax = reduce("%y", "absmax %x", 256, 256);
  check(run(256, 1, amax, 0, 256));
  EXPECT_EQ(result_.value(0, 0), 40);
  check(run(256, 1, amax, 512, 200));
  EXPECT_EQ(result_.value(0, 0), 40);
  EXPECT_TRUE(refused(run(256, 1, amax, 0, 257), {"%out", "stands for 257", "only 256"}));
  EXPECT_TRUE(refused(run(256, 1, amax, 512, 1024), {"%out", "stands for 512", "only 256"}));
  EXPECT_TRUE(refused(run(32, 1, reduce("%y", "absmax %x", 32, 32), 0, 64), {"only 32"}));
  check(run(256, 1, amax, 256, 512));
  EXPECT_EQ(result_.value(0, 1), 40);
}

TEST_P(ProgramReach, AValueThatAllItsTilesAgreeOnIsStored) {
  const std::string square = fmt::format("%y = arith.mulf %x, %x : {}\n", tensor(1));
  check(run(16, 0, square, 0, 100));
  EXPECT_EQ(result_.value(0, 0), 1600);
  check(run(16, 64, square, 32, 100));
  EXPECT_EQ(result_.value(0, 1), 1);
  EXPECT_EQ(result_.value(0, 2), 1600);
  check(run(16, 32, square, 64, 32));
  EXPECT_TRUE(refused(run(16, 32, square, 64, 33), {"stands for 64", "only 32"}));
  EXPECT_TRUE(refused(run(1, 1, square, 0, 2), {"stands for 2", "only 1"}));
}

TEST_P(ProgramReach, AReductionAcrossTheTileStandsForTheWholeAxis) {
  const std::string sum = reduce("%r", "add %x", 64, 64) + spread(1, 64);
  check(run(64, 1, sum, 1, 61));
  EXPECT_EQ(result_.value(0, 0), 100);
  EXPECT_TRUE(refused(run(64, 1, sum, 1, 65), {"%out", "tile's 64", "has 65", "give it 128"}));
  const std::string in_steps =
      reduce("%p", "add %x", 64, 8) + reduce("%r", "add %p", 8, 8) + spread(1, 64);
  EXPECT_TRUE(refused(run(64, 1, in_steps, 1, 128), {"tile's 64"}));
  const std::string amax = reduce("%r", "absmax %x", 256, 256) + spread(1, 256);
  EXPECT_TRUE(refused(run(256, 1, amax, 1, 512), {"tile's 256"}));
}

TEST_P(ProgramReach, ReductionsOfBlocksServeAnyDomain) {
  check(run(128, 1, reduce("%r", "add %x", 128, 64) + spread(2, 128), 1, 256));
  EXPECT_EQ(result_.value(0, 191), 64);
  EXPECT_EQ(result_.value(0, 192), 103);
  check(run(128, 1, reduce("%r", "absmax %x", 128, 128) + spread(1, 128), 1, 256));
  EXPECT_EQ(result_.value(0, 127), 1);
  EXPECT_EQ(result_.value(0, 128), 40);
}

INSTANTIATE_TEST_SUITE_P(Axes, ProgramReach, testing::Bool());

TEST(Programs, ARaiseJoinsTheTilesMaximaButNotTheirSums) {
  const std::string text =
      program_text("%in: !tile.view<f32>, %out: !tile.view<f32, per = [0, 0]>", 1, 256, R"(
%x = tile.load %in : !tile.view<f32> -> tensor<1x256xf32>
%r = tile.reduce absmax %x over [1, 256] : tensor<1x256xf32> -> tensor<1x1xf32>
tile.raise %r, %out : tensor<1x1xf32> -> !tile.view<f32, per = [0, 0]>)");
  Matrix x = whole_numbers(TILECAST_DTYPE_FP32, 2, 512);
  x.set(1, 511, -123);
  const auto input = DeviceMatrix::input(x);
  const auto output = DeviceMatrix::output(Matrix::scalar(0));
  const std::vector buffers{input.buffer(), output.buffer()};
  EXPECT_TRUE(refused(try_launch(Program(edited(text, "absmax", "add")), 2, 512, buffers),
                      {"%out", "256"}));
  check(try_launch(Program(text), 2, 512, buffers));
  EXPECT_EQ(output.read().value(0, 0), 123);
}

}  // namespace
}  // namespace tilecast::test
