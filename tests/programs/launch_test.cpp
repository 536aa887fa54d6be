// The example, and what a launch checks and remembers.
#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "tests/programs/helpers.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

using testing::HasSubstr;

struct Int8Job {
  Int8Job(int64_t rows, int64_t width, Placement placement = {}, Values values = Values::mixed)
      : x(make_input(TILECAST_DTYPE_BF16, rows, width, scheme(), values, 7)),
        input(DeviceMatrix::input(x, placement)),
        codes(DeviceMatrix::output(TILECAST_DTYPE_UINT8, rows, width, placement)),
        scales(DeviceMatrix::output(TILECAST_DTYPE_FP16, rows, (width + 31) / 32, placement)) {}

  static Scheme scheme() {
    Scheme blocks_of_32;
    blocks_of_32.recipe = TILECAST_RECIPE_MXFP8;
    return blocks_of_32;
  }

  std::vector<Buffer> buffers() const { return {input.buffer(), codes.buffer(), scales.buffer()}; }

  void run_and_check(const Program& program) const {
    check(try_launch(program, x.rows, x.width, buffers()));
    Matrix expected_codes = Matrix::zeros(TILECAST_DTYPE_UINT8, x.rows, x.width);
    Matrix expected_scales = Matrix::zeros(TILECAST_DTYPE_FP16, x.rows, (x.width + 31) / 32);
    for (int64_t row = 0; row < x.rows; ++row) {
      for (int64_t start = 0; start < x.width; start += 32) {
        const int64_t end = std::min(start + 32, x.width);
        float amax = 0;
        for (int64_t i = start; i < end; ++i) {
          if (std::abs(x.value(row, i)) > amax) amax = std::abs(x.value(row, i));
        }
        expected_scales.set(row, start / 32, amax / 127);
        for (int64_t i = start; i < end; ++i) {
          const float y = std::nearbyint(x.value(row, i) * (1 / (amax / 127)));
          const int code = std::isnan(y) ? 0 : static_cast<int>(std::clamp(y, -128.0F, 127.0F));
          expected_codes.code(row, i) = code & 0xFF;
        }
      }
    }
    EXPECT_TRUE(codes.holds(expected_codes, &x));
    EXPECT_TRUE(scales.holds(expected_scales));
  }

  Matrix x;
  DeviceMatrix input;
  DeviceMatrix codes;
  DeviceMatrix scales;
};

int64_t builds() {
  int64_t compiles = 0;
  int64_t disk_hits = 0;
  check(tilecast_get_counter(TILECAST_COUNTER_COMPILES, &compiles));
  check(tilecast_get_counter(TILECAST_COUNTER_DISK_HITS, &disk_hits));
  return compiles + disk_hits;
}

TEST(Programs, TheExampleIsShortAndMatchesAScalarLoop) {
  EXPECT_LT(std::ranges::count(std::string_view(int8_example), '\n'), 40);
  const Program program(int8_example);
  Int8Job(37, 416).run_and_check(program);
  Int8Job(64, 416, {}, Values::hostile).run_and_check(program);
  Int8Job(5, 416, {.offset = 1, .gap = 3}).run_and_check(program);
  Int8Job(19, 173).run_and_check(program);
}

TEST(Programs, AnEmptyDomainLaunchesNothing) {
  const Program program(int8_example);
  const Int8Job job(0, 96);
  const int64_t before = builds();
  EXPECT_EQ(try_launch(program, 0, 96, job.buffers()), TILECAST_OK);
  EXPECT_EQ(builds(), before);
}

TEST(Programs, KernelsAreKeptByTextWhateverItsLineEnds) {
  Int8Job(3, 416).run_and_check(Program(int8_example));
  const int64_t before = builds();
  std::string saved = "\xEF\xBB\xBF";
  for (const char c : std::string_view(int8_example)) saved += c == '\n' ? "\r\n" : std::string{c};
  Int8Job(70, 416).run_and_check(Program(saved));
  EXPECT_EQ(builds(), before);

  const Program other(edited(int8_example, "dense<127.0>", "dense<7.0>"));
  EXPECT_NE(other.emit("width=416", TILECAST_STAGE_SPEC),
            Program(saved).emit("width=416", TILECAST_STAGE_SPEC));
}

TEST(Programs, TellWhichViewsTheyWrite) {
  const Program program(int8_example);
  std::array<std::uint8_t, 3> written{9, 9, 9};
  size_t count = 0;
  ASSERT_EQ(tilecast_program_written_views(program.handle(), written.data(), 2, &count),
            TILECAST_OK);
  EXPECT_EQ(count, 3U);
  EXPECT_THAT(written, testing::ElementsAre(0, 1, 9));
  EXPECT_TRUE(
      refused(tilecast_program_written_views(program.handle(), nullptr, 1, &count), {"written"}));
}

TEST(Programs, OneHandleOutlivesAnotherOfTheSameText) {
  const Program kept(int8_example);
  tilecast_program gone = Program(int8_example).handle();
  EXPECT_THAT(kept.emit("width=64", TILECAST_STAGE_CUDA),
              HasSubstr("tilecast_program_int8_blocks"));
  EXPECT_TRUE(refused(tilecast_program_launch(gone, 1, 1, nullptr, 0, nullptr, 0, nullptr),
                      {"program", "destroyed"}, TILECAST_ERROR_INVALID_HANDLE));
  EXPECT_EQ(tilecast_program_destroy(nullptr), TILECAST_OK);
}

TEST(Programs, APlanTakesNewScalarsUnlessTheySayWhereMemoryIs) {
  const Program program(program_text(
      "%x: !tile.view<f32>, %y: !tile.view<f32>, %n: i32, %row: i32, %factor: f32", 1, 16,
      "%r = tile.broadcast %row : i32 -> tensor<1x1xi32>\n"
      "%v = tile.gather %x[%r below %n] : !tile.view<f32>, tensor<1x1xi32> -> tensor<1x16xf32>\n"
      "%f = tile.broadcast %factor : f32 -> tensor<1x16xf32>\n"
      "%p = arith.mulf %v, %f : tensor<1x16xf32>\n"
      "tile.store %p, %y : tensor<1x16xf32> -> !tile.view<f32>"));
  const Matrix table = whole_numbers(TILECAST_DTYPE_FP32, 3, 16);
  const DeviceMatrix x = DeviceMatrix::input(table);
  const DeviceMatrix y = DeviceMatrix::output(TILECAST_DTYPE_FP32, 1, 16);
  const std::array<const void*, 2> at{x.buffer().data, y.buffer().data};
  const auto plan_of = [&](int launches) {
    return Plan({{at[0], 1}, {at[1], 1}}, [&] {
      for (int i = 0; i < launches; ++i) {
        check(try_launch(program, 1, 16, {x.buffer(), y.buffer()}, {3, 0, 1}));
      }
    });
  };
  const auto run = [&](const Plan& plan, const std::vector<double>& scalars) {
    return tilecast_plan_run_with_scalars(plan.handle(), at.data(), at.size(), scalars.data(),
                                          scalars.size(), nullptr);
  };
  const Plan plan = plan_of(1);
  plan.run_with_scalars({at[0], at[1]}, {3, 2, -0.5});
  EXPECT_TRUE(refused(run(plan, {4, 0, 1}), {"%n is 4", "must stay 3"}));
  EXPECT_TRUE(refused(run(plan, {3, 0.5, 1}), {"%row is 0.5", "whole number"}));
  EXPECT_TRUE(refused(run(plan, {3, 0}), {"2 scalars", "%factor"}));
  for (int64_t i = 0; i < 16; ++i) EXPECT_EQ(y.read().value(0, i), table.value(2, i) / -2);
  plan.run({at[0], at[1]});
  for (int64_t i = 0; i < 16; ++i) EXPECT_EQ(y.read().value(0, i), table.value(0, i));
  EXPECT_TRUE(refused(run(plan_of(2), {3, 0, 1}), {"several operations have scalars"}));
}

// tests/nvte has the results of slices and gathers, which that library's programs use.
TEST(Programs, SlicesAndGathersStayInsideTheirTensors) {
  const std::string copy =
      program_text("%x: !tile.view<i8> {tile.slice}, %y: !tile.view<i8> {tile.slice}", 1, 16,
                   "%v = tile.load %x : !tile.view<i8> -> tensor<1x16xi8>\n"
                   "tile.store %v, %y : tensor<1x16xi8> -> !tile.view<i8>");
  const std::string gather = program_text(
      "%x: !tile.view<i8>, %y: !tile.view<i8>, %n: i32", 1, 16,
      "%r = tile.index rows : tensor<1x1xi32>\n%m = arith.addi %n, %n : i32\n"
      "%v = tile.gather %x[%r below %n] : !tile.view<i8>, tensor<1x1xi32> -> tensor<1x16xi8>\n"
      "tile.store %v, %y : tensor<1x16xi8> -> !tile.view<i8>");
  const DeviceMatrix x = DeviceMatrix::output(TILECAST_DTYPE_UINT8, 2, 16);
  const DeviceMatrix y = DeviceMatrix::output(TILECAST_DTYPE_UINT8, 3, 16);
  const Program copying(copy);
  const auto run = [&](int64_t length, const std::vector<double>& start) {
    return try_launch(copying, 3, 16, {x.buffer(), y.buffer({length})}, start);
  };
  EXPECT_TRUE(refused(run(32, {}), {"takes 2 and 1"}));
  EXPECT_TRUE(refused(run(33, {0}), {"%y.data", "[32]"}));
  EXPECT_TRUE(refused(run(32, {17}), {"starts at 17", "ends at 48"}));
  for (const double start : {-1.0, 0.5, 1e300, double{NAN}}) {
    EXPECT_TRUE(refused(run(32, {start}), {"from 0 to 48"}));
  }
  const Program gathering(gather);
  EXPECT_TRUE(
      refused(try_launch(gathering, 3, 16, {x.buffer(), y.buffer()}, {3}), {"%x", "[3, 16]"}));
  EXPECT_TRUE(y.untouched());
  check(try_launch(gathering, 3, 16, {x.buffer(), y.buffer()}, {2}));
  Matrix expected = Matrix::zeros(TILECAST_DTYPE_UINT8, 3, 16);
  std::fill_n(expected.codes.begin(), 32, 0xFF);
  EXPECT_TRUE(y.holds(expected));

  const auto create = [](const std::string& text) {
    tilecast_program program = nullptr;
    return tilecast_program_create(text.data(), text.size(), &program);
  };
  EXPECT_TRUE(refused(create(edited(gather, "below %n", "below %m")), {"must be an argument"}));
  EXPECT_TRUE(refused(create(edited(gather, "<i8>,", "<i8> {tile.slice},")), {"or a slice"}));
  EXPECT_TRUE(
      refused(create(edited(gather, "%n: i32", "%n: i32 {tile.slice}")), {"must be a view"}));
  EXPECT_TRUE(
      refused(create(edited(copy, "%x:", "%z: !tile.view<i8, per = [1, 2]> {tile.slice}, %x:")),
              {"no fields"}));
}

TEST(Programs, ALaunchChecksItsArguments) {
  const Program program(int8_example);
  const Int8Job job(4, 64);
  const auto with = [&](size_t index, const Buffer& buffer) {
    std::vector<Buffer> buffers = job.buffers();
    buffers[index] = buffer;
    return try_launch(program, 4, 64, buffers);
  };
  void* codes = job.codes.buffer().data;
  EXPECT_TRUE(refused(with(1, job.input.buffer()), {"%codes.data is BF16", "UINT8"}));
  EXPECT_TRUE(refused(with(2, {codes, TILECAST_DTYPE_FP16, {2, 4}}), {"%scales", "needs [4, 2]"}));
  EXPECT_TRUE(refused(with(2, {codes, TILECAST_DTYPE_FP16, {4, 2}}), {"overlaps"}));
  EXPECT_TRUE(refused(with(2, {nullptr, TILECAST_DTYPE_FP16, {4, 2}}), {"%scales", "null"}));
  EXPECT_TRUE(refused(try_launch(program, 5, 64, job.buffers()), {"%input", "needs [5, 64]"}));
  EXPECT_TRUE(refused(try_launch(program, -1, 64, job.buffers()), {"domain"}));
  EXPECT_TRUE(refused(try_launch(program, INT64_MAX, 64, job.buffers()), {"domain"}));
  EXPECT_TRUE(refused(try_launch(program, 4, 64, {job.input.buffer()}), {"takes 3 and 0"}));
  EXPECT_TRUE(refused(try_launch(program, 4, 64, job.buffers(), {1}), {"takes 3 and 0"}));
  EXPECT_TRUE(refused(
      tilecast_program_launch(program.handle(), 4, 64, nullptr, 3, nullptr, 0, nullptr), {"null"}));

  const Program counted(edited(int8_example, "(%input", "(%count: i32, %input"));
  for (const double count : {0.5, 0x1p32, -0x1p32, std::nan("")}) {
    EXPECT_TRUE(refused(try_launch(counted, 4, 64, job.buffers(), {count}), {"%count", "whole"}));
  }
  EXPECT_TRUE(job.codes.untouched());
  EXPECT_TRUE(job.scales.untouched());
}

TEST(Programs, AMatrixIsNoRowOfFactors) {
  const Program program(
      program_text("%in: !tile.view<f32, per = [0, 1]>, %out: !tile.view<f32>", 1, 4, R"(
%x = tile.load %in : !tile.view<f32, per = [0, 1]> -> tensor<1x4xf32>
tile.store %x, %out : tensor<1x4xf32> -> !tile.view<f32>)"));
  const auto factors = DeviceMatrix::input(whole_numbers(TILECAST_DTYPE_FP32, 2, 3));
  const auto output = DeviceMatrix::output(TILECAST_DTYPE_FP32, 2, 6);
  EXPECT_TRUE(refused(try_launch(program, 2, 6, {factors.buffer(), output.buffer()}),
                      {"%in", "[2, 3]", "needs [1, 6]"}));
}

TEST(Programs, TheSourceGrowsOnlyWithTheProgram) {
  // Each step uses %x twice: directly, or along two paths.
  for (const std::string step :
       {"%x{1} = arith.mulf %x{0}, %x{0} : !t\n",
        "%a{0} = arith.addf %x{0}, %x0 : !t\n%x{1} = arith.mulf %a{0}, %x{0} : !t\n",
        "%a{0} = arith.negf %x{0} : !t\n%b{0} = arith.subf %x{0}, %x0 : !t\n"
        "%x{1} = arith.divf %a{0}, %b{0} : !t\n"}) {
    const auto source_bytes = [&](int steps) {
      std::string body = "%x0 = tile.load %in : !tile.view<f32> -> !t\n";
      for (int i = 0; i < steps; ++i) body += fmt::format(fmt::runtime(step), i, i + 1);
      body += fmt::format("tile.store %x{}, %out : !t -> !tile.view<f32>", steps);
      return Program("!t = tensor<1x128xf32>\n" +
                     program_text("%in: !tile.view<f32>, %out: !tile.view<f32>", 1, 128, body))
          .emit("width=128", TILECAST_STAGE_CUDA)
          .size();
    };
    ASSERT_LT(source_bytes(12), 3 * source_bytes(6)) << step;
    EXPECT_LT(source_bytes(96), 3 * source_bytes(48)) << step;
  }
}

TEST(Programs, NamesReachTheSourceOnlyAsLettersAndDigits) {
  const Program program(edited(int8_example, "@int8_blocks", "@a.b$c"));
  EXPECT_THAT(program.emit("width=64", TILECAST_STAGE_CUDA), HasSubstr(" tilecast_program_a_b_c("));
}

TEST(Programs, EmitTakesFieldsButNoUnfitScheduleOrUnknownHash) {
  const Program program(int8_example);
  EXPECT_THAT(program.emit("Width=70 target=sm_89", TILECAST_STAGE_SPEC),
              testing::MatchesRegex("program hash=[0-9a-f]{32} width=70 align=2 walk-rows=1x1x1x1 "
                                    "walk-columns=2x8x1x8 threads=256 target=sm_89"));
  char* bytes = nullptr;
  EXPECT_TRUE(
      refused(tilecast_program_emit(program.handle(), "width=64 walk-columns=3x1x1x1 threads=32",
                                    TILECAST_STAGE_CUDA, &bytes, nullptr),
              {"schedule"}));
  for (const tilecast_stage stage : {TILECAST_STAGE_SPEC, TILECAST_STAGE_CUDA}) {
    EXPECT_TRUE(refused(tilecast_emit("program width=64", stage, &bytes, nullptr),
                        {"no program has this hash"}));
  }
}

TEST(Programs, TheExampleCompilesForEachGpu) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  const Program program(int8_example);
  for (const std::string target : {"sm_80", "sm_90a", "sm_100a", "sm_120"}) {
    EXPECT_THAT(program.emit("width=7168 target=" + target, TILECAST_STAGE_CUBIN),
                testing::StartsWith("\177ELF"));
  }
}

}  // namespace
}  // namespace tilecast::test
