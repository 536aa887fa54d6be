// Reductions over rows, blocks and the whole domain, at drawn widths.
#include <algorithm>

#include "tests/programs/free_programs.h"

namespace tilecast::test {
namespace {

/// Its rows are all negative, all positive, mixed, with NaNs, and all -inf.
Matrix hard_rows(int64_t width) {
  const Matrix x = whole_numbers(TILECAST_DTYPE_FP32, 5, width);
  return matrix_of(5, width, [&](int64_t row, int64_t column) {
    const float value = x.value(row, column);
    const bool spoiled = column == width / 2 || column == width - 1;
    return std::array{-1 - std::abs(value), 1 + std::abs(value), value,
                      spoiled ? not_a_number : value, -infinite}[row];
  });
}

/// The column of each block's first NaN, or else of the first element that none is `before`.
Matrix best_columns(const Matrix& x, int64_t block, auto before) {
  return matrix_of(x.rows, reference::divide_up(x.width, block), [&](int64_t row, int64_t at) {
    int64_t best = at * block;
    for (int64_t i = best; i < std::min(x.width, (at + 1) * block); ++i) {
      if (std::isnan(x.value(row, best))) break;
      if (std::isnan(x.value(row, i)) || before(x.value(row, i), x.value(row, best))) best = i;
    }
    return best;
  });
}

void check_extremes(int64_t width, int64_t block) {
  const bool whole = block == 0;
  const std::string body =
      fmt::format(R"(%x = tile.load %in : !data -> !x
%max = tile.reduce max %x over [1, {0}] : !x -> {1}
tile.store %max, %maxima : {1} -> {2}
%min = tile.reduce min %x over [1, {0}] : !x -> {1}
tile.store %min, %minima : {1} -> {2}
%at = tile.reduce argmax %x over [1, {0}] : !x -> {1}i32
%place = arith.sitofp %at : {1}i32 to {1}
tile.store %place, %places : {1} -> {2})",
                  whole ? 2 : block, whole ? "!r" : "!b", whole ? "!rows" : "!blocks");
  const Matrix x = hard_rows(width);
  const Matrix highs = best_columns(x, whole ? width : block, std::greater());
  const auto values_at = [&](const Matrix& columns) {
    return matrix_of(columns.rows, columns.width, [&](int64_t row, int64_t at) {
      return x.value(row, static_cast<int64_t>(columns.value(row, at)));
    });
  };
  expect_results(
      free_text(fmt::format("%in: !data, %maxima: {0}, %minima: {0}, %places: {0}",
                            whole ? "!rows" : "!blocks"),
                body, 1, whole ? 1 : block),
      {x},
      {values_at(highs), values_at(best_columns(x, whole ? width : block, std::less())), highs});
}

TEST(ProgramReductions, ExtremesOfRowsCountNoPaddingAndKeepNan) {
  for (const int64_t width : drawn_widths(1)) check_extremes(width, 0);
}

TEST(ProgramReductions, ExtremesOfBlocksWithAPartialLastOne) {
  check_extremes(200, 32);
  check_extremes(77, 12);
  check_extremes(5000, 2048);
}

TEST(ProgramReductions, LogSumExpNeitherOverflowsNorMakesNan) {
  const Program program(free_text("%in: !data, %out: !rows", R"(%x = tile.load %in : !data -> !x
%y = tile.reduce logsumexp %x over [1, 2] : !x -> !r
tile.store %y, %out : !r -> !rows)"));
  for (const int64_t width : drawn_widths(2)) {
    SCOPED_TRACE(width);
    Matrix x = hard_rows(width);
    for (int64_t i = 1; i < width; i += 3) x.set(2, i, -infinite);
    x.set(0, 0, -1e30F);
    const auto input = DeviceMatrix::input(x);
    const auto output = DeviceMatrix::output(TILECAST_DTYPE_FP32, 5, 1);
    check(try_launch(program, 5, width, {input.buffer(), output.buffer()}));
    const Matrix y = output.read();
    for (int64_t row = 0; row < 3; ++row) {
      double top = -infinite;
      double sum = 0;
      for (int64_t i = 0; i < width; ++i) top = std::max<double>(top, x.value(row, i));
      for (int64_t i = 0; i < width; ++i) sum += std::exp(x.value(row, i) - top);
      EXPECT_NEAR(y.value(row, 0), top + std::log(sum), 2e-5 + 2e-7 * std::abs(top));
    }
    EXPECT_TRUE(std::isnan(y.value(3, 0)));
    EXPECT_EQ(y.value(4, 0), -infinite);
  }
}

TEST(ProgramReductions, DownWholeColumnsAndOverSquareBlocks) {
  const Matrix x = whole_numbers(TILECAST_DTYPE_FP32, 300, 44);
  const auto most = [&](int64_t rows, int64_t columns) {
    return matrix_of(reference::divide_up(300, rows), reference::divide_up(44, columns),
                     [&](int64_t row, int64_t column) {
                       float top = -infinite;
                       for (int64_t i = 0; i < x.rows * x.width; ++i) {
                         if (i / 44 / rows == row && i % 44 / columns == column)
                           top = std::max(top, x.value(0, i));
                       }
                       return top;
                     });
  };
  expect_results(free_text("%in: !data, %out: !columns", R"(%x = tile.load %in : !data -> !x
%y = tile.reduce max %x over [2, 1] : !x -> tensor<1x2xf32>
tile.store %y, %out : tensor<1x2xf32> -> !columns)"),
                 {x}, {most(300, 1)});
  expect_results(free_text("%in: !data, %out: !blocks", R"(%x = tile.load %in : !data -> !x
%y = tile.reduce max %x over [16, 16] : !x -> !b
tile.store %y, %out : !b -> !blocks)",
                           16, 16),
                 {x}, {most(16, 16)});
}

/// Also stores x times its row's maximum, as a norm's backward pass needs both kinds of sums.
constexpr std::string_view totals_body = R"(%x = tile.load %in : !data -> !x
%top = tile.reduce max %x over [1, 2] : !x -> !r
%wide = tile.broadcast %top : !r -> !x
%y = arith.subf %wide, %x : !x
tile.store %y, %out : !x -> !data
tile.total %y, %sums : !x -> !columns
tile.total %top, %sum : !r -> !tile.view<f32, per = [0, 0]>)";

std::string totals_text() {
  return free_text("%in: !data, %out: !data, %sums: !columns, %sum: !tile.view<f32, per = [0, 0]>",
                   totals_body, 64);
}

TEST(ProgramReductions, TotalsSumAllTheRows) {
  Random random(3);
  for (const int64_t width : drawn_widths(3)) {
    const Matrix x = whole_numbers(TILECAST_DTYPE_FP32, random.between(65, 100), width);
    Matrix y = x;
    Matrix sums = Matrix::zeros(TILECAST_DTYPE_FP32, 1, width);
    float sum = 0;
    for (int64_t row = 0; row < x.rows; ++row) {
      float top = -infinite;
      for (int64_t i = 0; i < width; ++i) top = std::max(top, x.value(row, i));
      sum += top;
      for (int64_t i = 0; i < width; ++i) {
        y.set(row, i, top - x.value(row, i));
        sums.set(0, i, sums.value(0, i) + y.value(row, i));
      }
    }
    expect_results(totals_text(), {x}, {y, sums, Matrix::scalar(sum)});
  }
}

TEST(ProgramReductions, AFreeTileNeedNotHoldAPartialSum) {
  const Matrix x = matrix_of(70, 3, [](int64_t row, int64_t column) { return row * column; });
  const Matrix sums = matrix_of(1, 3, [](int64_t, int64_t column) { return column * 69 * 35; });
  for (const int64_t block_rows : {1, 32}) {
    expect_results(
        free_text("%in: !data, %sums: !columns",
                  "%x = tile.load %in : !data -> !x\ntile.total %x, %sums : !x -> !columns",
                  block_rows),
        {x}, {sums});
  }
}

TEST(ProgramReductions, TotalsOfNoRowsAreZero) {
  const Matrix none = Matrix::zeros(TILECAST_DTYPE_FP32, 0, 24);
  expect_results(totals_text(), {none},
                 {none, Matrix::zeros(TILECAST_DTYPE_FP32, 1, 24), Matrix::scalar(0)});
}

}  // namespace
}  // namespace tilecast::test
