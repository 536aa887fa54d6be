// Wrong programs, and those past a limit, get a line and column.
#include <gmock/gmock.h>

#include <algorithm>

#include "tests/programs/helpers.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

tilecast_status try_create(const std::string& text) {
  tilecast_program program = nullptr;
  const tilecast_status status = tilecast_program_create(text.data(), text.size(), &program);
  if (status == TILECAST_OK) tilecast_program_destroy(program);
  return status;
}

/// `text` is refused for `reason`, at the place that a backtick in it marks.
testing::AssertionResult blames(std::string text, std::string_view reason) {
  const size_t mark = text.find('`');
  const std::string before = text.substr(0, mark);
  const std::string place = fmt::format(
      "line {}, column {}: ", std::ranges::count(before, '\n') + 1, mark - before.rfind('\n'));
  return refused(try_create(text.erase(mark, 1)), {place, reason});
}

std::string example_with(std::string_view from, std::string_view to) {
  return edited(int8_example, from, to);
}

/// The example with `line` after %x is known.
std::string with_line(const std::string& line) {
  return example_with("  %amax =", "  " + line + "\n  %amax =");
}

std::string with_argument(const std::string& argument) {
  return example_with("(%input", "(" + argument + ", %input");
}

/// The example, with its function blamed.
std::string function_with(std::string_view from, std::string_view to) {
  return edited(example_with(from, to), "func.func", "`func.func");
}

std::string repeated(int count, std::string_view pattern) {
  std::string text;
  for (int i = 0; i < count; ++i) text += fmt::format(fmt::runtime(pattern), i, i + 1);
  return text;
}

TEST(WrongPrograms, Syntax) {
  EXPECT_TRUE(blames("`", "no func.func"));
  EXPECT_TRUE(blames("`\xFF\xFE", "ASCII"));
  EXPECT_TRUE(blames(with_line(std::string("`\0", 2)), "0x00"));
  EXPECT_TRUE(blames(with_line("%y = arith.addf %x, `%nothing : !wide"), "undeclared"));
  EXPECT_TRUE(blames(with_line("%y = arith.addf `%x, %x : !each"), "different type"));
  EXPECT_TRUE(
      blames(with_line("%y = tile.reduce `mean %x over [1, 32] : !wide -> !each"), "absmax"));
  EXPECT_TRUE(blames(with_line("%y = `\"arith.negf\"(%x) : (!wide) -> !wide"), "generic form"));
  EXPECT_TRUE(blames(with_line("%y = arith.negf %x : !wide `loc(unknown)"), "'loc'"));
  EXPECT_TRUE(blames(with_line("%y = arith.negf %x`#4000000000 : !wide"), "'#'"));
  EXPECT_TRUE(blames(with_line("`^next:"), "one block"));
  EXPECT_TRUE(blames("// one\r\n\r\n  `>", "closes nothing"));
}

TEST(WrongPrograms, OperationsAndTypes) {
  for (const std::string name :
       {"tile.run", "tile.write", "tile.sweep", "tile.relayout", "tile.reserve", "scf.for",
        "func.call", "math.tan", "gpu.barrier"}) {
    EXPECT_TRUE(blames(with_line("`" + name), "'" + name + "' is not an operation"));
  }
  EXPECT_TRUE(blames(with_line("`call @int8_blocks() : () -> ()"), "'func.call' is not"));
  EXPECT_TRUE(blames(with_line("`func.func @inner() { return }"), "'func.func' is not"));
  EXPECT_TRUE(blames(int8_example + std::string("`func.func @two() { return }"), "one func.func"));
  EXPECT_TRUE(blames(with_line("%y = `arith.negf %raw : tensor<1x128xbf16>"), "cannot work on"));
  EXPECT_TRUE(blames(with_line("%y = `arith.negf %x fastmath<fast> : !wide"), "fastmath"));
  EXPECT_TRUE(blames(with_line("%y = `arith.negf %x {axis = 1} : !wide"), "attribute axis"));
  const auto constant = [](const std::string& value) {
    return with_line("%y = `arith.constant " + value);
  };
  EXPECT_TRUE(blames(constant("1 : index"), "cannot have the type"));
  EXPECT_TRUE(blames(constant("dense<1.0> : tensor<128xf32>"), "two extents"));
  EXPECT_TRUE(blames(constant("dense<1.0> : tensor<1x4xf32, 3>"), "no encoding"));
  EXPECT_TRUE(blames(constant("dense<1.0> : tensor<1x3xf32>"), "does not divide"));
  EXPECT_TRUE(blames(constant("dense<[[1.0, 2.0]]> : tensor<1x2xf32>"), "one value"));
  EXPECT_TRUE(refused(try_create(with_line("%y = arith.constant dense<1> : tensor<1x1x!codes>")),
                      {"line "}));
  EXPECT_TRUE(blames(with_line("%y = `tile.reduce add %x over [1, 64] : !wide -> !each"), "1x2"));
}

TEST(WrongPrograms, SignaturesAndViews) {
  EXPECT_TRUE(blames("`func.func private @f()", "needs a body"));
  EXPECT_TRUE(blames("`func.func @f() { return }", "tile.domain"));
  EXPECT_TRUE(blames("`" + program_text("", 1, 1, ""), "no tile.store"));
  EXPECT_TRUE(blames(function_with("[1, 128]>", "[1, 128], members = list>"), "only set `tile`"));
  EXPECT_TRUE(blames(function_with("{tile.domain", "{note = 1, tile.domain"), "attribute note"));
  EXPECT_TRUE(blames(function_with("%input: !input", "%input: !input {settled}"), "one attribute"));
  EXPECT_TRUE(blames(with_argument("`%n: i64"), "view, f32 or i32"));
  for (const auto& [view, reason] : {std::pair{"f32, align = 4", "align"},
                                     {"f32, transposed = true, wrap = 4", "wraps"},
                                     {"f32, per = [4294967296, 1]", "limit"},
                                     {"f4E2M1FN, pad = [2, 2]", "4-bit"},
                                     {"i64, transposed = true", "of i64"},
                                     {"i8, packing = swizzled_8x4", "[8, 4]"}}) {
    EXPECT_TRUE(blames(with_argument(fmt::format("`%v: !tile.view<{}>", view)), reason));
  }
  const std::string in_place = "tile.store %raw, %input : tensor<1x128xbf16> -> !input\n";
  EXPECT_TRUE(refused(try_create(with_line(in_place + in_place)), {"line ", "only once"}));
  EXPECT_TRUE(blames(function_with("[1, 128]>", "[1, 128]>, tile.free"), "at least 2 rows"));
  EXPECT_TRUE(
      blames(with_argument("`%v: !tile.view<i4> {tile.first_column = 3}"), "a byte starts"));
  EXPECT_TRUE(blames(with_line("%u = `tile.random rows from %input : !input -> !wide"), "i64"));
  EXPECT_TRUE(blames(edited(with_argument("%flag: !tile.view<f32, per = [0, 0]>"), "  return",
                            "`tile.exit_if %flag : !tile.view<f32, per = [0, 0]>\nreturn"),
                     "before all writes"));
}

/// Stores a value of each of `shapes` in turn; the last is blamed if `mark` is a backtick.
std::string with_values(int64_t rows, int64_t columns, const std::vector<std::string>& shapes,
                        std::string_view mark = "") {
  std::string body;
  for (size_t i = 0; i < shapes.size(); ++i) {
    body += fmt::format("%v{} = {}arith.constant dense<1.0> : tensor<{}xf32>\n", i,
                        i + 1 == shapes.size() ? mark : "", shapes[i]);
  }
  return program_text("%out: !tile.view<f32, per = [0, 0]>", rows, columns,
                      body + fmt::format("tile.raise %v0, %out : tensor<{}xf32> -> "
                                         "!tile.view<f32, per = [0, 0]>",
                                         shapes[0]));
}

TEST(WrongPrograms, ThoseThatOnlySchedulingOrAPassFinds) {
  EXPECT_TRUE(blames(with_values(1, 6, {"1x2", "1x3"}, "`"), "do not nest"));
  EXPECT_TRUE(blames("`" + with_values(1, 134, {"1x2"}), "odd factor 67"));
  EXPECT_TRUE(blames("`" + with_values(1024, 1024, {"2x2"}), "limit of 32768"));
  EXPECT_TRUE(blames(program_text("%v: !tile.view<f4E2M1FN>", 1, 3, R"(
%x = arith.constant dense<1.0> : tensor<1x3xf32>
%q = tile.convert %x : tensor<1x3xf32> -> tensor<1x3xf4E2M1FN>
`tile.store %q, %v : tensor<1x3xf4E2M1FN> -> !tile.view<f4E2M1FN>)"),
                     "aligned pairs"));
  const std::string turned = "!t = !tile.view<f32, transposed = true>\n!x = tensor<128x128xf32>\n";
  EXPECT_TRUE(
      blames(turned + "`" + program_text("%in: !tile.view<f32>, %a: !t, %b: !t", 128, 128, R"(
%x = tile.load %in : !tile.view<f32> -> !x
%y = arith.negf %x : !x
tile.store %x, %a : !x -> !t
tile.store %y, %b : !x -> !t)"),
             "shared memory"));
}

TEST(WrongPrograms, Limits) {
  EXPECT_TRUE(blames("`" + std::string(262145, ' '), "262144 bytes"));
  EXPECT_EQ(try_create(int8_example + ("// \"" + std::string(200000, '['))), TILECAST_OK);
  EXPECT_TRUE(
      blames("#a = " + std::string(16, '[') + "`" + std::string(100000, '['), "limit of 16"));
  EXPECT_EQ(
      try_create(example_with("<bf16>", "<bf16 // > #a = " + std::string(99999, '[') + "\n>")),
      TILECAST_OK);
  EXPECT_TRUE(blames("#a = `" + std::string(100000, '7'), "128 bytes"));
  EXPECT_TRUE(blames("#a = `affine_map<(d) -> (" + std::string(100000, '-') + "d)>", "affine_map"));
  EXPECT_TRUE(blames("#a = 1 : `i16777215", "i16777215"));
  EXPECT_TRUE(refused(try_create("#a0 = 1\n" + repeated(60, "#a{1} = [#a{0}, #a{0}]\n")),
                      {"line 7, ", "512 bytes"}));
  EXPECT_TRUE(blames("`" + with_values(4097, 4096, {"1x1"}), "16777216 elements"));
  EXPECT_EQ(try_create(with_values(4096, 4096, {"4096x4096"})), TILECAST_OK);
  EXPECT_EQ(try_create(with_argument(repeated(28, "%s{0}: f32, ") + "%s: f32")), TILECAST_OK);
  EXPECT_TRUE(blames(function_with("(%input", "(" + repeated(30, "%s{0}: f32, ") + "%input"),
                     "limit of 32"));
  EXPECT_TRUE(refused(try_create(with_line(repeated(1000, "%c{0} = arith.constant 1 : i32\n"))),
                      {"line 1010, ", "1000 operations"}));
  const auto chain = [](int length, const char* link = "%n{1} = arith.addf %n{0}, %x : !wide\n") {
    return edited(with_line("%n0 = arith.negf %x : !wide\n" + repeated(length, link)),
                  "arith.mulf %x", fmt::format("arith.mulf %n{}", length));
  };
  EXPECT_THAT(Program(chain(190)).emit("width=128", TILECAST_STAGE_CUDA), testing::HasSubstr("+"));
  EXPECT_TRUE(refused(try_create(chain(300)), {"line 210, ", "limit of 200"}));
  EXPECT_TRUE(refused(try_create(chain(190, "%n{1} = math.exp %n{0} : !wide\n")),
                      {"line ", "16384 steps"}));
}

TEST(WrongPrograms, MutationsOfTheExampleAreAcceptedOrPlaced) {
  const std::vector<std::string> pieces{"0",
                                        "1",
                                        "3",
                                        "32",
                                        "-1",
                                        "99999999999",
                                        "?",
                                        "x",
                                        "<",
                                        ">",
                                        "[",
                                        ",",
                                        "%x",
                                        "%raw",
                                        "i1",
                                        "f4E2M1FN",
                                        "!each",
                                        "!wide",
                                        "!scales",
                                        "dense",
                                        "{}",
                                        ":",
                                        "->",
                                        "=",
                                        "\n",
                                        "f32",
                                        "return",
                                        "tensor<*xf32>",
                                        ", transposed = true",
                                        "()"};
  const std::string example = int8_example;
  Random random(3);
  int accepted = 0;
  for (int round = 0; round < 1000; ++round) {
    std::string text = example;
    for (int64_t edits = random.between(1, 2); edits > 0; --edits) {
      const auto anywhere = [&] { return random.between(0, std::ssize(text) - 1); };
      const std::string piece =
          random.one_in(3) ? text.substr(anywhere(), random.between(0, 40)) : random.pick(pieces);
      const int64_t start = anywhere();
      text.replace(start, random.between(0, 5), piece);
    }
    const tilecast_status status = try_create(text);
    accepted += status == TILECAST_OK ? 1 : 0;
    if (status != TILECAST_OK) {
      ASSERT_TRUE(refused(status, {"line ", ", column "})) << text;
    }
  }
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace tilecast::test
