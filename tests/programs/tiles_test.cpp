// Tiles of any shape get a schedule, and the dialect's operations work in it.
#include <cmath>

#include "tests/programs/helpers.h"
#include "tests/reference/hadamard.h"
#include "tests/reference/stochastic.h"
#include "tests/support/integers.h"

namespace tilecast::test {
namespace {

constexpr tilecast_dtype fp32 = TILECAST_DTYPE_FP32;

struct Shape {
  int64_t rows;
  int64_t columns;
};

struct Tiling {
  Shape tile;
  Shape block;
  Shape matrix;
  bool transposed;
};

/// Stores each block's sum, and how far each positive element is below its block's peak.
std::string peaks_program(const Tiling& tiling) {
  const auto [tile, block, matrix, transposed] = tiling;
  return fmt::format(R"(
!x = tensor<{0}x{1}xf32>
!each = tensor<{4}x{5}xf32>
!sums = !tile.view<f32, per = [{2}, {3}]>
!peaks = !tile.view<f32, transposed = {6}>
)",
                     tile.rows, tile.columns, block.rows, block.columns, tile.rows / block.rows,
                     tile.columns / block.columns, transposed) +
         program_text("%in: !tile.view<f32>, %sums: !sums, %peaks: !peaks", tile.rows, tile.columns,
                      fmt::format(R"(
%x = tile.load %in : !tile.view<f32> -> !x
%sum = tile.reduce add %x over [{0}, {1}] : !x -> !each
tile.store %sum, %sums : !each -> !sums
%amax = tile.reduce absmax %x over [{0}, {1}] : !x -> !each
%top = tile.broadcast %amax : !each -> !x
%size = math.absf %x : !x
%zero = arith.constant dense<0.0> : !x
%near = arith.subf %top, %size : !x
%positive = arith.cmpf ogt, %x, %zero : !x
%y = arith.select %positive, %near, %x : tensor<{2}x{3}xi1>, !x
tile.store %y, %peaks : !x -> !peaks)",
                                  block.rows, block.columns, tile.rows, tile.columns));
}

void check_tiling(const Tiling& tiling) {
  const auto [tile, block, matrix, transposed] = tiling;
  SCOPED_TRACE(fmt::format("tile {}x{}, block {}x{}, matrix {}x{}, transposed {}", tile.rows,
                           tile.columns, block.rows, block.columns, matrix.rows, matrix.columns,
                           transposed));
  const Matrix x = whole_numbers(fp32, matrix.rows, matrix.columns);
  Matrix sums = Matrix::zeros(fp32, reference::divide_up(x.rows, block.rows),
                              reference::divide_up(x.width, block.columns));
  Matrix tops = sums;
  Matrix peaks = x;
  for (int64_t i = 0; i < x.rows * x.width; ++i) {
    const float value = x.value(0, i);
    const int64_t at = i / x.width / block.rows * sums.width + i % x.width / block.columns;
    sums.set(0, at, sums.value(0, at) + value);
    tops.set(0, at, std::max(tops.value(0, at), std::abs(value)));
  }
  for (int64_t i = 0; i < x.rows * x.width; ++i) {
    const float top = tops.value(i / x.width / block.rows, i % x.width / block.columns);
    if (x.value(0, i) > 0) peaks.set(0, i, top - x.value(0, i));
  }
  if (transposed) peaks = peaks.transposed();

  const auto input = DeviceMatrix::input(x);
  const auto sums_out = DeviceMatrix::output(fp32, sums.rows, sums.width);
  const auto peaks_out = DeviceMatrix::output(fp32, peaks.rows, peaks.width);
  ASSERT_EQ(try_launch(Program(peaks_program(tiling)), x.rows, x.width,
                       {input.buffer(), sums_out.buffer(), peaks_out.buffer()}),
            TILECAST_OK)
      << tilecast_last_error();
  EXPECT_TRUE(sums_out.holds(sums));
  EXPECT_TRUE(peaks_out.holds(peaks));
}

TEST(ProgramTiles, ThatFitInRegisters) {
  check_tiling({{1, 1}, {1, 1}, {5, 7}, true});
  check_tiling({{1, 288}, {1, 96}, {9, 400}, false});
  check_tiling({{6, 35}, {3, 7}, {20, 81}, true});
  check_tiling({{64, 64}, {32, 1}, {80, 144}, true});
  check_tiling({{128, 128}, {128, 128}, {130, 200}, false});
}

TEST(ProgramTiles, ThatAreSweptInStrips) {
  check_tiling({{1, 100000}, {1, 100000}, {3, 100004}, false});
  check_tiling({{1000, 40}, {1000, 1}, {1100, 52}, true});
  check_tiling({{256, 256}, {4, 32}, {272, 300}, true});
}

TEST(ProgramTiles, PairsDownColumnsBesideOddBlocksAlongRows) {
  const Program program(
      "!x = tensor<40x14xf32>\n!q = tensor<40x14xf4E2M1FN>\n"
      "!out = !tile.view<f4E2M1FN, transposed = true>\n!each = !tile.view<f32, per = [1, 7]>\n" +
      program_text("%in: !each, %out: !out", 40, 14, R"(
%each = tile.load %in : !each -> tensor<40x2xf32>
%x = tile.broadcast %each : tensor<40x2xf32> -> !x
%q = tile.convert %x : !x -> !q
tile.store %q, %out : !q -> !out)"));
  const Matrix each = whole_numbers(fp32, 40, 2);
  Matrix expected = Matrix::zeros(TILECAST_DTYPE_E2M1, 14, 40);
  for (int64_t i = 0; i < int64_t{14} * 40; ++i)
    expected.set(i / 40, i % 40, each.value(i % 40, i / 280));
  const auto input = DeviceMatrix::input(each);
  const auto output = DeviceMatrix::output(TILECAST_DTYPE_E2M1, 14, 40);
  check(try_launch(program, 40, 14, {input.buffer(), output.buffer()}));
  EXPECT_TRUE(output.holds(expected));
}

TEST(ProgramTiles, RandomNumbersDoNotDependOnTheTile) {
  const auto numbers = [](int64_t rows, int64_t columns) {
    const auto output = DeviceMatrix::output(fp32, 600, 8);
    const std::string body = fmt::format(R"(%u = tile.random rows -> tensor<{0}x{1}xf32>
tile.store %u, %out : tensor<{0}x{1}xf32> -> !tile.view<f32>)",
                                         rows, columns);
    check(try_launch(Program(program_text("%out: !tile.view<f32>", rows, columns, body)), 600, 8,
                     {output.buffer()}));
    return output.read();
  };
  // The second is swept in strips of whole Philox blocks, but its tiles start inside one.
  EXPECT_TRUE(same_codes(numbers(8, 8), numbers(257, 128)));
}

TEST(ProgramTiles, AProgramForABuiltInRecipeGivesItsBytes) {
  const Program program(R"(
!x = tensor<1x128xf32>
!each = tensor<1x4xf32>
!scales = !tile.view<f8E8M0FNU, per = [1, 32], packing = swizzled_128x4, pad = [128, 4]>
)" + program_text("%in: !tile.view<bf16>, %out: !tile.view<f8E4M3FN>, %scales: !scales", 1, 128, R"(
%raw = tile.load %in : !tile.view<bf16> -> tensor<1x128xbf16>
%x = tile.convert %raw : tensor<1x128xbf16> -> !x
%amax = tile.reduce absmax %x over [1, 32] : !x -> !each
%down = arith.constant dense<0.00390625> : !each
%least = arith.mulf %amax, %down : !each
%code = tile.convert %least : !each -> tensor<1x4xf8E8M0FNU>
tile.store %code, %scales : tensor<1x4xf8E8M0FNU> -> !scales
%scale = tile.convert %code : tensor<1x4xf8E8M0FNU> -> !each
%spread = tile.broadcast %scale : !each -> !x
%y = arith.divf %x, %spread : !x
%q = tile.convert %y : !x -> tensor<1x128xf8E4M3FN>
tile.store %q, %out : tensor<1x128xf8E4M3FN> -> !tile.view<f8E4M3FN>)"));
  const auto input = DeviceMatrix::input(whole_numbers(TILECAST_DTYPE_BF16, 130, 160));
  const auto codes = [] { return DeviceMatrix::output(TILECAST_DTYPE_E4M3, 130, 160); };
  const auto scales = [] { return DeviceMatrix::output(TILECAST_DTYPE_E8M0, 256, 8); };
  const std::array ours{codes(), scales()};
  const std::array built_in{codes(), scales()};
  check(try_launch(program, 130, 160, {input.buffer(), ours[0].buffer(), ours[1].buffer()}));
  quantize(make_tensor().set_slot(TILECAST_SLOT_DATA, input.buffer()),
           make_tensor(TILECAST_RECIPE_MXFP8)
               .set_attribute(TILECAST_TENSOR_SCALE_LAYOUT, TILECAST_SCALES_SWIZZLED_128X4)
               .set_slot(TILECAST_SLOT_DATA, built_in[0].buffer())
               .set_planned_slot(TILECAST_SLOT_SCALE_INV, built_in[1].buffer().data),
           Config().set_int(TILECAST_CONFIG_MX_FLOOR_SCALES, 1));
  EXPECT_TRUE(ours[0].holds(built_in[0].read()));
  EXPECT_TRUE(ours[1].holds(built_in[1].read()));
}

TEST(ProgramTiles, HadamardRandomAndRaise) {
  const Program program(R"(
!x = tensor<32x64xf32>
!cell = !tile.view<f32, per = [0, 0]>
!state = !tile.view<i64, per = [0, 0]>
!turned = !tile.view<f32, transposed = true>
)" + program_text("%in: !tile.view<f32>, %signs: i32, %out: !turned, %state: !state, "
                  "%noise: !tile.view<f32>, %amax: !cell, %skip: !cell",
                  32, 64, R"(
tile.exit_if %skip : !cell
%x = tile.load %in : !tile.view<f32> -> !x
%y = tile.hadamard %x, %signs : !x
tile.store %y, %out : !x -> !turned
tile.raise %x, %amax : !x -> !cell
%u = tile.random columns from %state : !state -> !x
tile.store %u, %noise : !x -> !tile.view<f32>)"));
  Matrix x = whole_numbers(fp32, 48, 72);
  x.set(47, 71, -123);
  const auto input = DeviceMatrix::input(x);
  const auto output = DeviceMatrix::output(fp32, 72, 48);
  const auto noise = DeviceMatrix::output(fp32, 48, 72);
  const auto amax = DeviceMatrix::output(Matrix::scalar(0));
  const Integers state({5, 9});
  const auto run = [&](float skip) {
    const auto flag = DeviceMatrix::input(Matrix::scalar(skip));
    check(try_launch(program, 48, 72,
                     {input.buffer(), output.buffer(), state.buffer(), noise.buffer(),
                      amax.buffer(), flag.buffer()},
                     {0xBEEF}));
    return amax.read().value(0, 0);
  };
  EXPECT_EQ(run(1), 0);
  EXPECT_TRUE(output.untouched());
  EXPECT_EQ(run(0), 123);
  EXPECT_TRUE(output.holds(reference::hadamard(x, 0xBEEF, fp32).transposed()));
  const reference::RandomBits bits{.state = {5, 9}};
  for (int64_t i = 0; i < x.rows * x.width; ++i) {
    x.set(0, i, (static_cast<float>(bits.at(i / x.width, i % x.width)) + 0.5F) / 65536);
  }
  EXPECT_TRUE(noise.holds(x));
}

TEST(ProgramTiles, TransposedInt8ToFourBitsWithAFactorForEachColumn) {
  const Program program(R"(
!x = tensor<32x32xf32>
!in = !tile.view<i8, transposed = true>
!factors = !tile.view<f32, per = [0, 1]>
)" + program_text("%in: !in, %factors: !factors, %bias: f32, %out: !tile.view<f4E2M1FN>", 32, 32,
                  R"(
%raw = tile.load %in : !in -> tensor<32x32xi8>
%x = tile.convert %raw : tensor<32x32xi8> -> !x
%row = tile.load %factors : !factors -> tensor<1x32xf32>
%f = tile.broadcast %row : tensor<1x32xf32> -> !x
%b = tile.broadcast %bias : f32 -> !x
%y = math.fma %x, %f, %b : !x
%q = tile.convert %y : !x -> tensor<32x32xf4E2M1FN>
tile.store %q, %out : tensor<32x32xf4E2M1FN> -> !tile.view<f4E2M1FN>)"));
  Random random(1);
  Matrix stored = Matrix::zeros(TILECAST_DTYPE_UINT8, 50, 37);
  Matrix factors = Matrix::zeros(fp32, 1, 50);
  Matrix expected = Matrix::zeros(TILECAST_DTYPE_E2M1, 37, 50);
  for (int64_t column = 0; column < 50; ++column) {
    factors.set(0, column, static_cast<float>(column) / 512);
    for (int64_t row = 0; row < 37; ++row) {
      const int64_t value = random.between(-128, 127);
      stored.code(column, row) = value & 0xFF;
      expected.set(row, column, static_cast<float>(value) * factors.value(0, column) + 0.25F);
    }
  }
  const std::array inputs{DeviceMatrix::input(stored), DeviceMatrix::input(factors)};
  const auto output = DeviceMatrix::output(TILECAST_DTYPE_E2M1, 37, 50);
  check(try_launch(program, 37, 50, {inputs[0].buffer(), inputs[1].buffer({50}), output.buffer()},
                   {0.25}));
  EXPECT_TRUE(output.holds(expected));
}

}  // namespace
}  // namespace tilecast::test
