// Operations that read or write other places than their own, and views of parts of tensors.
#include "tests/programs/free_programs.h"
#include "tests/support/integers.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

constexpr std::string_view ids_view = "!tile.view<i64, per = [1, 0]>";

Matrix drawn(int64_t rows, int64_t width) {
  return whole_numbers(TILECAST_DTYPE_FP32, rows, width);
}

TEST(ProgramIndexing, ScatterSkipsRowsOutsideTheTensor) {
  const Program program(
      free_text(fmt::format("%in: !data, %ids: {}, %count: i32, %cache: !data", ids_view),
                fmt::format(R"(%x = tile.load %in : !data -> !x
%rows = tile.load %ids : {} -> !ri32
%old = tile.gather %cache[%rows below %count] : !data, !ri32 -> !x
%y = arith.addf %old, %x : !x
tile.scatter %y, %cache[%rows below %count] : !x, !ri32 -> !data)",
                            ids_view)));
  const std::vector<int64_t> ids{6, -1, 0, 7, (int64_t{1} << 32) + 2, 3, -(int64_t{1} << 32) + 1};
  for (const int64_t width : drawn_widths(4)) {
    const Matrix x = drawn(7, width);
    Matrix expected = matrix_of(7, width, std::plus());
    const auto cache = DeviceMatrix::output(expected);
    for (const int64_t row : {0, 2, 5}) {
      for (int64_t i = 0; i < width; ++i)
        expected.set(ids[row], i, expected.value(ids[row], i) + x.value(row, i));
    }
    const auto input = DeviceMatrix::input(x);
    const Integers rows(ids);
    check(try_launch(program, 7, width, {input.buffer(), rows.buffer(), cache.buffer()}, {7}));
    EXPECT_TRUE(cache.holds(expected)) << width;
  }
}

TEST(ProgramIndexing, RowsPastACountOnTheDeviceAreLeftAlone) {
  const Program program(
      free_text("%in: !data, %live: !tile.view<i32, per = [0, 0]>, %all: i32, %out: !data",
                R"(%one = tile.load %live : !tile.view<i32, per = [0, 0]> -> tensor<1x1xi32>
%count = tile.broadcast %one : tensor<1x1xi32> -> !ri32
%row = tile.index rows : !ri32
%is_live = arith.cmpi slt, %row, %count : !ri32
tile.exit_unless %is_live : !ri1
%none = arith.constant dense<-1> : !ri32
%rows = arith.select %is_live, %row, %none : !ri1, !ri32
%x = tile.gather %in[%rows below %all] : !data, !ri32 -> !x
tile.scatter %x, %out[%rows below %all] : !x, !ri32 -> !data)"));
  for (const int64_t width : {24, 3000}) {
    const Matrix x = drawn(150, width);
    Matrix live = Matrix::zeros(TILECAST_DTYPE_INT32, 1, 1);
    live.code(0, 0) = 37;
    const auto output = DeviceMatrix::output(Matrix::zeros(TILECAST_DTYPE_FP32, 150, width));
    const std::array inputs{DeviceMatrix::input(x), DeviceMatrix::input(live)};
    check(try_launch(program, 150, width, {inputs[0].buffer(), inputs[1].buffer(), output.buffer()},
                     {150}));
    EXPECT_TRUE(output.holds(matrix_of(150, width, [&](int64_t row, int64_t column) {
      return row < 37 ? x.value(row, column) : 0;
    })));
  }
}

TEST(ProgramIndexing, PickReadsWhatAnUpdateInPlaceOverwrites) {
  const Program program(free_text(fmt::format("%data: !data, %ids: {}, %out: !rows", ids_view),
                                  fmt::format(R"(%x = tile.load %data : !data -> !x
%columns = tile.load %ids : {} -> !ri32
%picked = tile.pick %data[%columns] : !data, !ri32 -> !r
%top = tile.reduce max %x over [1, 2] : !x -> !r
%shift = arith.addf %top, %picked : !r
%wide = tile.broadcast %shift : !r -> !x
%y = arith.subf %x, %wide : !x
tile.store %y, %data : !x -> !data
tile.store %picked, %out : !r -> !rows)",
                                              ids_view)));
  for (const int64_t width : drawn_widths(5)) {
    const Matrix x = drawn(5, width);
    const std::vector<int64_t> ids{0, width - 1, width / 2, width, -100};
    const Matrix picked =
        matrix_of(5, 1, [&](int64_t row, int64_t) { return row < 3 ? x.value(row, ids[row]) : 0; });
    std::array<float, 5> tops{};
    tops.fill(-infinite);
    for (int64_t i = 0; i < 5 * width; ++i)
      tops[i / width] = std::max(tops[i / width], x.value(0, i));
    const auto data = DeviceMatrix::output(x);
    const auto output = DeviceMatrix::output(TILECAST_DTYPE_FP32, 5, 1);
    const Integers columns(ids);
    check(try_launch(program, 5, width, {data.buffer(), columns.buffer(), output.buffer()}));
    EXPECT_TRUE(output.holds(picked)) << width;
    EXPECT_TRUE(data.holds(matrix_of(5, width, [&](int64_t row, int64_t column) {
      return x.value(row, column) - tops[row] - picked.value(row, 0);
    }))) << width;
  }
}

std::string swap_text(int64_t distance) {
  return free_text("%in: !data, %out: !data",
                   fmt::format(R"(%x = tile.load %in : !data -> !x
%y = tile.swap %x by {} : !x
tile.store %y, %out : !x -> !data)",
                               distance),
                   1, 2 * distance);
}

TEST(ProgramIndexing, SwapCrossesRegistersLanesAndWarps) {
  Random random(6);
  for (const int64_t distance : {1, 4, 16, 64, 128}) {
    const Matrix x = drawn(3, 2 * distance * random.between(1, 9));
    const Matrix expected = matrix_of(
        3, x.width, [&](int64_t row, int64_t column) { return x.value(row, column ^ distance); });
    // Rows that start anywhere leave each thread single elements.
    for (const Placement placement : {Placement{}, Placement{1, 1}}) {
      const auto input = DeviceMatrix::input(x, placement);
      const auto output = DeviceMatrix::output(TILECAST_DTYPE_FP32, 3, x.width);
      check(
          try_launch(Program(swap_text(distance)), 3, x.width, {input.buffer(), output.buffer()}));
      EXPECT_TRUE(output.holds(expected)) << distance;
    }
  }
}

TEST(ProgramIndexing, SwapRefusesAWidthThatLeavesAColumnNoPartner) {
  const auto input = DeviceMatrix::input(drawn(2, 24));
  const auto output = DeviceMatrix::output(TILECAST_DTYPE_FP32, 2, 24);
  EXPECT_TRUE(refused(try_launch(Program(swap_text(8)), 2, 24, {input.buffer(), output.buffer()}),
                      {"width is 24", "each 16"}));
}

TEST(ProgramIndexing, LookupGivesTheLastEntryOutsideItsTable) {
  for (const int64_t entries : {1, 3, 16, 32}) {
    std::string table;
    for (int64_t i = 0; i < entries; ++i)
      table += fmt::format("{}{}.25", i == 0 ? "" : ", ", i * i);
    const Matrix x = matrix_of(3, 50, [](int64_t row, int64_t column) { return column - 4 * row; });
    expect_results(
        free_text("%in: !data, %out: !data", fmt::format(R"(%x = tile.load %in : !data -> !x
%i = arith.fptosi %x : !x to !xi32
%y = tile.lookup %i in [{}] : !xi32 -> !x
tile.store %y, %out : !x -> !data)",
                                                         table)),
        {x}, {matrix_of(3, 50, [&](int64_t row, int64_t column) {
          const float i = x.value(row, column);
          const auto last = static_cast<float>(entries - 1);
          return std::pow(i < 0 || i > last ? last : i, 2) + 0.25;
        })});
  }
}

TEST(ProgramIndexing, AViewThatWrapsRepeatsItsColumns) {
  for (const auto& [wrap, width] : {std::pair{64, 320}, {6, 50}, {128, 40}}) {
    const std::string view = fmt::format("!tile.view<f32, wrap = {}>", wrap);
    const Matrix table = drawn(4, wrap);
    expect_results(
        free_text(fmt::format("%in: !data, %table: {}, %out: !data", view),
                  fmt::format("%x = tile.load %table : {} -> !x\ntile.store %x, %out : !x -> !data",
                              view)),
        {drawn(4, width), table}, {matrix_of(4, width, [&](int64_t row, int64_t column) {
          return table.value(row, column % table.width);
        })});
  }
}

/// Copies 24 columns of %x, from column 5, to %first, and adds 24 and 10 of them up in %second.
std::string two_sections() {
  const std::string first =
      free_text("%x.5: !data {tile.first_column = 5}, %first: !data",
                "%v = tile.load %x.5 : !data -> !x\ntile.store %v, %first : !x -> !data");
  const std::string second = free_text(
      "%second: !data, %factor: f32, %first.0: !data {tile.first_column = 0}, %x.0: !data "
      "{tile.first_column = 0}",
      R"(%a = tile.load %first.0 : !data -> !x
%b = tile.load %x.0 : !data -> !x
%f = tile.broadcast %factor : f32 -> !x
%y = math.fma %a, %f, %b : !x
tile.store %y, %second : !x -> !data)");
  return edited(first, "]>, tile.free", "], width = 24>, tile.free") + "// -----\r\n" +
         edited(second, "]>, tile.free", "], width = 10>, tile.free");
}

TEST(ProgramSections, RunInOrderAndShareArgumentsByName) {
  const Matrix x = drawn(9, 40);
  expect_results(two_sections(), {x},
                 {matrix_of(9, 24, [&](int64_t row, int64_t i) { return x.value(row, i + 5); }),
                  matrix_of(9, 10,
                            [&](int64_t row, int64_t i) {
                              return 3 * x.value(row, i + 5) + x.value(row, i);
                            })},
                 {3});
}

TEST(ProgramSections, AreAllCheckedBeforeAnyRuns) {
  const Program program(two_sections());
  const auto x = DeviceMatrix::input(drawn(9, 40));
  const auto narrow = DeviceMatrix::input(drawn(9, 28));
  const auto first = DeviceMatrix::output(TILECAST_DTYPE_FP32, 9, 24);
  const auto second = DeviceMatrix::output(TILECAST_DTYPE_FP32, 9, 11);
  EXPECT_TRUE(refused(try_launch(program, 9, 1, {x.buffer(), first.buffer(), second.buffer()}, {1}),
                      {"%second", "[9, 10]"}));
  EXPECT_TRUE(
      refused(try_launch(program, 9, 1, {narrow.buffer(), first.buffer(), second.buffer()}, {1}),
              {"%x", "24 columns from column 5"}));
  EXPECT_TRUE(first.untouched());
}

TEST(ProgramSections, ErrorsCountTheLinesOfTheWholeText) {
  const std::string text = edited(two_sections(), "math.fma", "math.fmb");
  const auto line = 1 + std::ranges::count(text.substr(0, text.find("math.fmb")), '\n');
  tilecast_program program = nullptr;
  EXPECT_TRUE(refused(tilecast_program_create(text.data(), text.size(), &program),
                      {fmt::format("line {},", line)}));
}

TEST(ProgramSections, ARulerInsideOneFunctionsTextIsAComment) {
  const std::string text =
      "// -----\n" + edited(swap_text(1), "func.func", "// -----\nfunc.func") + "// -----\n";
  expect_results(text, {matrix_of(1, 2, std::plus())},
                 {matrix_of(1, 2, [](int64_t, int64_t i) { return 1 - i; })});
}

}  // namespace
}  // namespace tilecast::test
