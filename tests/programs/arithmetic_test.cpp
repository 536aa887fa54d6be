// Each operation's results, in the cases that C leaves undefined too.
#include <gmock/gmock.h>

#include <bit>
#include <cmath>

#include "tests/programs/helpers.h"

namespace tilecast::test {
namespace {

using Word = uint32_t;

/// Lines that compute %r, an i32, from the i32 %a and %b, or from the same bits as the f32 %x and
/// %y. `$` stands for the case's number.
struct Case {
  std::string lines;
  Word a;
  Word b;
  Word expected;
  Word ulps = 0;
};

Word bits(float value) { return std::bit_cast<Word>(value); }

Case integers(std::string_view name, int64_t a, int64_t b, int64_t expected) {
  return {fmt::format("%r$ = arith.{} %a$, %b$ : i32", name), static_cast<Word>(a),
          static_cast<Word>(b), static_cast<Word>(expected)};
}

Case floats(std::string_view operation, float x, float y, float expected, Word ulps = 0) {
  return {fmt::format("%f$ = {} : f32\n%r$ = arith.bitcast %f$ : f32 to i32", operation), bits(x),
          bits(y), bits(expected), ulps};
}

Case comparison(std::string_view operation, Word a, Word b, bool expected) {
  return {fmt::format("%c$ = {}\n%r$ = arith.extui %c$ : i1 to i32", operation), a, b, expected};
}

std::vector<Case> cases() {
  const float nan = std::nanf("");
  std::vector<Case> all{
      integers("divsi", -7, 2, -3),
      integers("divsi", 7, 0, 0),
      integers("divsi", INT32_MIN, -1, INT32_MIN),
      integers("divui", -2, 2, INT32_MAX),
      integers("divui", 7, 0, 0),
      integers("remsi", -7, 2, -1),
      integers("remsi", INT32_MIN, -1, 0),
      integers("remsi", 7, 0, 7),
      integers("remui", 7, 0, 7),
      integers("shli", 3, 4, 48),
      integers("shli", 1, 32, 0),
      integers("shrui", -1, 28, 15),
      integers("shrui", -1, 33, 0),
      integers("shrsi", -8, 2, -2),
      integers("shrsi", -8, 99, -1),
      integers("maxsi", -1, 1, 1),
      integers("minsi", -1, 1, -1),
      integers("maxui", -1, 1, -1),
      integers("muli", INT32_MAX, 2, -2),
      {"%r$ = math.absi %a$ : i32", -5U, 0, 5},
      {"%r$ = arith.fptosi %x$ : f32 to i32", bits(-2.9F), 0, -2U},
      {"%r$ = arith.fptosi %x$ : f32 to i32", bits(1e20F), 0, INT32_MAX},
      {"%r$ = arith.fptosi %x$ : f32 to i32", bits(nan), 0, 0},
      {"%r$ = arith.fptoui %x$ : f32 to i32", bits(-3), 0, 0},
      {"%r$ = arith.fptoui %x$ : f32 to i32", bits(1e20F), 0, UINT32_MAX},
      floats("math.roundeven %x$", 2.5F, 0, 2),
      floats("math.round %x$", 2.5F, 0, 3),
      floats("math.ceil %x$", -1.5F, 0, -1),
      floats("math.trunc %x$", 1.5F, 0, 1),
      floats("math.sqrt %x$", 2, 0, std::sqrt(2.0F)),
      floats("math.copysign %x$, %y$", 2, -0.0F, -2),
      floats("arith.maximumf %x$, %y$", -0.0F, 0, 0),
      floats("arith.minimumf %x$, %y$", 1, 2, 1),
      floats("math.exp2 %x$", 0.5F, 0, std::sqrt(2.0F), 2),
      floats("math.log %x$", 10, 0, 2.30258509F, 2),
      floats("math.log2 %x$", 10, 0, 3.32192809F, 2),
      floats("math.erf %x$", 1, 0, 0.84270079F, 2),
      comparison("arith.cmpi slt, %a$, %b$ : i32", -1U, 1, true),
      comparison("arith.cmpi ult, %a$, %b$ : i32", -1U, 1, false),
      comparison("arith.cmpi sge, %a$, %b$ : i32", 1, 1, true),
      comparison("arith.cmpi ne, %a$, %b$ : i32", 1, 1, false),
      comparison("arith.cmpf olt, %x$, %y$ : f32", bits(nan), 0, false),
      comparison("arith.cmpf ult, %x$, %y$ : f32", bits(nan), 0, true),
      comparison("arith.cmpf ule, %x$, %y$ : f32", bits(1), 0, false),
      comparison("arith.cmpf one, %x$, %y$ : f32", bits(nan), 0, false),
      comparison("arith.cmpf uno, %x$, %y$ : f32", bits(nan), 0, true),
  };
  for (const auto& [name, expected] : {std::pair("sitofp", -1.0F), std::pair("uitofp", 0x1p32F)}) {
    all.push_back({fmt::format("%f$ = arith.{} %a$ : i32 to f32\n"
                               "%r$ = arith.bitcast %f$ : f32 to i32",
                               name),
                   -1U, 0, bits(expected)});
  }
  return all;
}

/// Column i of the output is case i. The operands depend on an argument, so that nothing folds.
std::string all_in_one(const std::vector<Case>& all) {
  std::string body = "%column = tile.index columns : !t\n%all0 = arith.constant dense<0> : !t\n";
  for (size_t i = 0; i < all.size(); ++i) {
    const std::string lines = fmt::format(R"(%p$ = arith.constant {:#x} : i32
%q$ = arith.constant {:#x} : i32
%a$ = arith.addi %p$, %zero : i32
%b$ = arith.addi %q$, %zero : i32
%x$ = arith.bitcast %a$ : i32 to f32
%y$ = arith.bitcast %b$ : i32 to f32
{}
%wide$ = tile.broadcast %r$ : i32 -> !t
%number$ = arith.constant dense<$> : !t
%here$ = arith.cmpi eq, %column, %number$ : !t
%all{} = arith.select %here$, %wide$, %all$ : tensor<1x1xi1>, !t
)",
                                          all[i].a, all[i].b, all[i].lines, i + 1);
    for (const char c : lines) body += c == '$' ? std::to_string(i) : std::string{c};
  }
  body += fmt::format("tile.store %all{}, %out : !t -> !tile.view<i32>", all.size());
  return "!t = tensor<1x1xi32>\n" + program_text("%out: !tile.view<i32>, %zero: i32", 1, 1, body);
}

TEST(ProgramArithmetic, EveryCaseHasItsResult) {
  const std::vector<Case> all = cases();
  const auto output = DeviceMatrix::output(TILECAST_DTYPE_INT32, 1, std::ssize(all));
  check(try_launch(Program(all_in_one(all)), 1, std::ssize(all), {output.buffer()}, {0}));
  const Matrix results = output.read();
  for (size_t i = 0; i < all.size(); ++i) {
    EXPECT_NEAR(results.codes[i], all[i].expected, all[i].ulps) << i << ": " << all[i].lines;
  }
}

TEST(ProgramArithmetic, CompilesForAGpu) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  EXPECT_THAT(Program(all_in_one(cases())).emit("width=64", TILECAST_STAGE_CUBIN),
              testing::StartsWith("\177ELF"));
}

}  // namespace
}  // namespace tilecast::test
