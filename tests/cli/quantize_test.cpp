// `tilecast quantize` on sound files.
#include "tests/reference/quantize.h"

#include <sys/stat.h>

#include <array>
#include <cmath>
#include <csignal>

#include "tests/cli/checkpoint.h"
#include "tests/cli/command.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;
using reference::Matrix;
using reference::Scheme;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;

const std::map<std::string, Scheme> schemes{
    {"fp8-tensor", {.recipe = TILECAST_RECIPE_PER_TENSOR, .current_scaling = true}},
    {"fp8-row", {.recipe = TILECAST_RECIPE_PER_ROW}},
    {"fp8-group", {.recipe = TILECAST_RECIPE_PER_GROUP}},
    {"fp8-1x128", {.recipe = TILECAST_RECIPE_BLOCK_1X128}},
    {"fp8-block", {.recipe = TILECAST_RECIPE_BLOCK_128X128}},
    {"mxfp8", {.recipe = TILECAST_RECIPE_MXFP8}},
    {"mxfp4", {.recipe = TILECAST_RECIPE_MXFP4, .dtype = TILECAST_DTYPE_E2M1}},
    {"mxfp6", {.recipe = TILECAST_RECIPE_MXFP6, .dtype = TILECAST_DTYPE_E2M3}},
    {"nvfp4",
     {.recipe = TILECAST_RECIPE_NVFP4, .dtype = TILECAST_DTYPE_E2M1, .current_scaling = true}},
    {"int4", {.recipe = TILECAST_RECIPE_INT4, .dtype = TILECAST_DTYPE_INT4}},
};

const std::string old_output = Checkpoint{{}, {{"tilecast.version", "1"}}}.serialize();

Entry small_matrix() { return random_entry(TILECAST_DTYPE_BF16, 3, 256); }

void expect_reference(const Checkpoint& source, const Checkpoint& output, Scheme scheme) {
  std::map<std::string, Entry> expected = source.tensors;
  for (const auto& [name, entry] : source.tensors) {
    if (const std::optional<Matrix> matrix = entry.matrix()) {
      if (reference::is_paired(scheme.dtype) && matrix->width % 2 != 0) continue;
      scheme.integer_scales = matrix->dtype;
      const reference::Quantized quantized = reference::quantize(*matrix, scheme);
      expected[name] = Entry::of(quantized.data);
      Entry& scales = expected[name + "_scale_inv"] = Entry::of(quantized.scale_inv);
      if (scheme.recipe == TILECAST_RECIPE_PER_TENSOR) scales.shape = {1};
      if (scheme.has_zero_points())
        expected[name + "_zero_point"] = Entry::of(quantized.zero_point);
      if (scheme.is_nvfp4()) {
        Entry& amax = expected[name + "_amax"] =
            Entry::of(Matrix::scalar(reference::amax(*matrix)));
        amax.shape = {1};
      }
    }
  }
  ASSERT_GT(expected.size(), source.tensors.size()) << "the source has no matrix";
  ASSERT_EQ(output.tensors.size(), expected.size());
  for (const auto& [name, entry] : expected) {
    EXPECT_EQ(output.tensors.at(name).shape, entry.shape) << name;
    EXPECT_TRUE(output.tensors.at(name) == entry) << name;
  }
}

class CliQuantize : public CommandTest {
 protected:
  Outcome quantize(const Checkpoint& source, std::vector<std::string> options = {},
                   const Conditions& conditions = {}) const {
    write("in", source.serialize());
    if (options.empty() || options.front() != "--format") {
      options.insert(options.begin(), {"--format", "fp8-group"});
    }
    options.insert(options.begin(), {"quantize", "in", "out"});
    return run(options, conditions);
  }

  Checkpoint output() const { return Checkpoint::parse(read("out")); }

  void expect_reference_in_all_formats(const std::string& path) const {
    const Checkpoint source = Checkpoint::parse(read(path));
    for (const auto& [format, scheme] : schemes) {
      SCOPED_TRACE(format);
      ASSERT_TRUE(succeeded(run({"quantize", path, "out", "--format", format})));
      expect_reference(source, output(), scheme);
    }
  }
};

TEST_F(CliQuantize, MatchesTheReferenceAndCopiesTheRest) {
  write("in", Checkpoint{{{"a.flag", {"BOOL", {3}, std::string("\1\0\1", 3)}},
                          {"bias", {"F32", {2}, "12345678"}},
                          {"double", {"F64", {1, 2}, "0123456789abcdef"}},
                          {"empty", {"BF16", {0, 16}, ""}},
                          {"experts", {"F16", {2, 1, 2}, "abcdefgh"}},
                          {"ids", {"I32", {1, 1}, "wxyz"}},
                          {"scalar", {"F32", {}, "0000"}},
                          {"w.bf16", random_entry(TILECAST_DTYPE_BF16, 3, 256)},
                          {"w.even", random_entry(TILECAST_DTYPE_FP16, 5, 70)},
                          {"w.fp16", random_entry(TILECAST_DTYPE_FP16, 129, 143)},
                          {"w.fp32", random_entry(TILECAST_DTYPE_FP32, 1, 1)}}}
                  .serialize());
  expect_reference_in_all_formats("in");
}

TEST_F(CliQuantize, TensorsLargerThanAChunkMatchTheReference) {
  // The amax is in the last chunk, and a chunk's worth of rows is no multiple of 128.
  Entry large = random_entry(TILECAST_DTYPE_BF16, 4100, 1040);
  large.bytes.back() = 0x44;
  Entry long_copy{"U8", {17'000'000}, std::string(17'000'000, 'a')};
  long_copy.bytes.back() = 'z';
  write("in", Checkpoint{{{"large", large}, {"long", long_copy}}}.serialize());
  expect_reference_in_all_formats("in");
}

TEST_F(CliQuantize, ARealModelMatchesTheReference) {
  const char* model = std::getenv("TILECAST_TEST_MODEL");
  if (model == nullptr) GTEST_SKIP() << "TILECAST_TEST_MODEL names no safetensors file";
  ASSERT_TRUE(fs::is_regular_file(model)) << model;
  expect_reference_in_all_formats(fs::absolute(model));
}

TEST_F(CliQuantize, RecordsTheGroupSizeAndKeepsTheMetadata) {
  const Checkpoint source{{{"w", small_matrix()}}, {{"author", "Zoë"}}};
  ASSERT_TRUE(succeeded(quantize(source, {"--format", "FP8-Group", "--group-size", "0100"})));
  expect_reference(source, output(), {.recipe = TILECAST_RECIPE_PER_GROUP, .group_size = 100});
  EXPECT_THAT(
      output().metadata,
      ElementsAre(Pair("author", "Zoë"), Pair("format", "pt"), Pair("tilecast.format", "fp8-group"),
                  Pair("tilecast.group_size", "100"), Pair("tilecast.version", "1")));
}

TEST_F(CliQuantize, Mxfp6HasOneCodeToAByteAtAnyWidth) {
  const std::array values{7.5F, -1.125F, 0.125F};
  const Entry entry{"F32", {1, 3}, {reinterpret_cast<const char*>(values.data()), sizeof values}};
  ASSERT_TRUE(succeeded(quantize({{{"w", entry}}}, {"--format", "mxfp6", "--floor-scales"})));
  const Checkpoint stored = output();
  EXPECT_TRUE(stored.tensors.at("w") == (Entry{"U8", {1, 3}, "\x1F\x29\x01"}));
  EXPECT_TRUE(stored.tensors.at("w_scale_inv") == (Entry{"F8_E8M0", {1, 1}, "\x7F"}));
  EXPECT_EQ(stored.metadata.at("tilecast.format"), "mxfp6");
  EXPECT_TRUE(failed(quantize(stored), 1, "already quantized, to mxfp6"));
}

TEST_F(CliQuantize, Int4TakesAGroupSizeAndZeroPoints) {
  // Each has more than one chunk, or a short last group.
  const Checkpoint source{{{"large", random_entry(TILECAST_DTYPE_BF16, 4100, 1040)},
                           {"small", random_entry(TILECAST_DTYPE_FP32, 3, 70)}}};
  for (const auto& [word, size, recorded] : {std::tuple("32", 32, "32"), {"Row", 1040, "0"}}) {
    ASSERT_TRUE(
        succeeded(quantize(source, {"--format", "INT4", "--group-size", word, "--zero-point"})));
    expect_reference(
        source, output(),
        {.recipe = TILECAST_RECIPE_INT4, .dtype = TILECAST_DTYPE_UINT4, .group_size = size});
    EXPECT_EQ(output().metadata.at("tilecast.group_size"), recorded);
    EXPECT_THAT(output().tensors.at("small").shape, ElementsAre(3, 35));
  }
}

TEST_F(CliQuantize, RefusesGroupsAndZeroPointsThatTheFormatLacks) {
  const Checkpoint source{{{"w", small_matrix()}}};
  EXPECT_TRUE(failed(quantize(source, {"--format", "int4", "--group-size", "96"}), 2,
                     "32, 64, 128 or 'row', not 96"));
  EXPECT_TRUE(failed(quantize(source, {"--format", "int4", "--group-size", "-1"}), 2, "or 'row'"));
  EXPECT_TRUE(failed(quantize(source, {"--group-size", "row"}), 2, "fp8-row"));
  EXPECT_TRUE(failed(quantize(source, {"--zero-point"}), 2, "does not apply to fp8-group"));
  const Checkpoint taken{{{"w", small_matrix()}, {"w_zero_point", {"U8", {1}, "a"}}}};
  EXPECT_TRUE(
      failed(quantize(taken, {"--format", "int4", "--zero-point"}), 1, "already has that name"));
}

TEST_F(CliQuantize, VariantsMatchTheReference) {
  const Checkpoint source{{{"w", random_entry(TILECAST_DTYPE_BF16, 40, 256)}}};
  for (const auto& [format, flag, option] :
       {std::tuple("mxfp8", "--floor-scales", &Scheme::mx_floor),
        std::tuple("nvfp4", "--square-blocks", &Scheme::nvfp4_2d),
        std::tuple("nvfp4", "--reciprocal-order", &Scheme::nvfp4_reciprocal),
        std::tuple("mxfp4", "--stochastic", &Scheme::stochastic)}) {
    SCOPED_TRACE(flag);
    ASSERT_TRUE(succeeded(quantize(source, {"--format", format, flag})));
    Scheme scheme = schemes.at(format);
    scheme.*option = true;
    expect_reference(source, output(), scheme);
    EXPECT_FALSE(succeeded(quantize(source, {"--format", "fp8-row", flag})));
  }
}

TEST_F(CliQuantize, SquareBlocksDoNotStraddleChunks) {
  const Checkpoint source{{{"w", random_entry(TILECAST_DTYPE_BF16, 4100, 1040)}}};
  ASSERT_TRUE(succeeded(quantize(source, {"--format", "nvfp4", "--square-blocks"})));
  Scheme scheme = schemes.at("nvfp4");
  scheme.nvfp4_2d = true;
  expect_reference(source, output(), scheme);
}

TEST_F(CliQuantize, ShowsEachTensorsErrorOrWhyItWasCopied) {
  // The scale is 1, and 272 rounds to 256: 16 / |(448, 272)| = 3.05%.
  Matrix known = Matrix::zeros(TILECAST_DTYPE_BF16, 3, 256);
  const Entry zeros = Entry::of(known);
  known.set(0, 0, 448);
  known.set(0, 1, 272);
  const Outcome outcome = quantize(
      {{{"double", {"F64", {1, 1}, "12345678"}}, {"known", Entry::of(known)}, {"zeros", zeros}}});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.output, ContainsRegex("1/3. double +F64 .1, 1. +copied: not F32"));
  EXPECT_THAT(outcome.output, ContainsRegex("2/3. known +BF16 .3, 256. +error 3.05%"));
  EXPECT_THAT(outcome.output, ContainsRegex("3/3. zeros +BF16 .3, 256. +error 0.00%"));
}

TEST_F(CliQuantize, Fp4CopiesATensorOfOddWidthAndSaysSo) {
  const Entry odd = random_entry(TILECAST_DTYPE_BF16, 2, 255);
  const Outcome outcome = quantize({{{"odd", odd}, {"w", small_matrix()}}}, {"--format", "MXFP4"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.output, ContainsRegex("odd .* copied: FP4 needs an even width"));
  EXPECT_TRUE(output().tensors.at("odd") == odd);
  EXPECT_EQ(output().tensors.at("w").dtype, "F4");
  EXPECT_EQ(output().metadata.at("tilecast.format"), "mxfp4");
}

TEST_F(CliQuantize, Nvfp4StoresTheKnownBytes) {
  Matrix known = Matrix::zeros(TILECAST_DTYPE_BF16, 1, 256);
  known.set(0, 0, 6);
  known.set(0, 1, -3);
  const Outcome outcome = quantize({{{"w", Entry::of(known)}}}, {"--format", "nvfp4"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.output, HasSubstr("error 0.00%"));
  const auto tensors = output().tensors;
  EXPECT_TRUE((tensors.at("w") == Entry{"F4", {1, 256}, '\xD7' + std::string(127, 0)}));
  EXPECT_TRUE(
      (tensors.at("w_scale_inv") == Entry{"F8_E4M3", {1, 16}, '\x7E' + std::string(15, 0)}));
  EXPECT_TRUE((tensors.at("w_amax") == Entry{"F32", {1}, std::string("\0\0\xC0\x40", 4)}));
}

TEST_F(CliQuantize, PointsOutNanAndInf) {
  for (const tilecast_dtype dtype : {TILECAST_DTYPE_BF16, TILECAST_DTYPE_FP16}) {
    Matrix matrix = Matrix::zeros(dtype, 3, 256);
    matrix.set(0, 0, NAN);
    matrix.set(2, 255, -INFINITY);
    const Outcome outcome = quantize({{{"bad", Entry::of(matrix)}, {"good", small_matrix()}}});
    ASSERT_TRUE(succeeded(outcome));
    EXPECT_THAT(outcome.errors, HasSubstr("'bad' has NaN or Inf in 2 of"));
    EXPECT_THAT(outcome.errors, Not(HasSubstr("good")));
  }
}

TEST_F(CliQuantize, SkipsWhatMatchesAndWarnsOfPatternsThatDoNot) {
  const Entry matrix = small_matrix();
  write("in", Checkpoint{{{"a[0]", matrix}, {"lm_head.w", matrix}, {"w", matrix}}}.serialize());
  const Outcome outcome = run({"quantize", "--skip", "lm_*", "in", "out", "--skip", "a[0]",
                               "--skip", "head", "--format", "fp8-group"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_TRUE(output().tensors.at("a[0]") == matrix);
  EXPECT_TRUE(output().tensors.at("lm_head.w") == matrix);
  EXPECT_EQ(output().tensors.at("w").dtype, "F8_E4M3");
  EXPECT_THAT(outcome.errors, HasSubstr("--skip 'head' matches no tensor"));
  EXPECT_THAT(outcome.errors, Not(HasSubstr("'lm_*' matches no")));
}

TEST_F(CliQuantize, AFileWithNothingToQuantizeIsCopiedWithNoFormat) {
  const Outcome outcome = quantize({{{"w", small_matrix()}}}, {"--skip", "*"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.errors, HasSubstr("no tensor to quantize"));
  EXPECT_TRUE(output().tensors.at("w") == small_matrix());
  EXPECT_THAT(output().metadata, ElementsAre(Pair("tilecast.version", "1")));
  EXPECT_TRUE(succeeded(quantize({{{"w", small_matrix()}}})));
}

TEST_F(CliQuantize, NamesAreKeptButCannotControlTheTerminal) {
  const std::string name = "a\x1B[2J\r\n\x7F\u009B{}";
  const Outcome outcome = quantize({{{name, small_matrix()}}});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.output, HasSubstr(R"(a\u001b[2J\r\n\u007f\u009b{})"));
  EXPECT_TRUE(output().tensors.contains(name + "_scale_inv"));
}

TEST_F(CliQuantize, RefusesAQuantizedSourceAndNameCollisions) {
  const Entry byte{"U8", {1}, "x"};
  const std::string quantized = "already quantized";
  EXPECT_TRUE(failed(quantize({{{"w", {"F8_E5M2", {1}, "x"}}}}), 1, quantized));
  EXPECT_TRUE(failed(quantize({{{"up.qweight", byte}}}), 1, quantized));
  EXPECT_TRUE(failed(quantize({{{"w", byte}}, {{"tilecast.format", "fp8-row"}}}), 1, quantized));
  EXPECT_TRUE(failed(quantize({{{"w", small_matrix()}, {"w_scale_inv", byte}}}), 1,
                     "'w_scale_inv', but a tensor already has that name"));
  EXPECT_TRUE(failed(quantize({{{"w", small_matrix()}, {"w_amax", byte}}}, {"--format", "nvfp4"}),
                     1, "'w_amax', but a tensor already has that name"));
  EXPECT_THAT(files(), ElementsAre("in"));
}

TEST_F(CliQuantize, RefusesARowOfBlocksThatWouldTakeTooMuchMemory) {
  const std::string header =
      frame(R"({"w":{"dtype":"F16","shape":[128,1048577],"data_offsets":[0,268435712]}})");
  write("in", header);
  fs::resize_file(folder / "in", header.size() + 268435712);
  EXPECT_TRUE(failed(run({"quantize", "in", "out", "--format", "fp8-block"}), 1, "too wide"));
}

TEST_F(CliQuantize, RefusesPathsThatCannotWork) {
  const std::string source = Checkpoint{{{"w", small_matrix()}}}.serialize();
  write("in", source);
  fs::create_symlink("in", folder / "soft");
  fs::create_hard_link(folder / "in", folder / "hard");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const std::vector<std::array<std::string, 3>> cases{
      {"in", "./in", "same file"},
      {"in", "soft", "same file"},
      {"in", "hard", "same file"},
      {"in", ".", "is a folder"},
      {"in", "new/", "is a folder"},
      {"in", "pipe", "pipe or a device"},
      {"in", "absent/out", "in absent: No such file"},
      {"absent", "out", "read absent: No such file"},
      {".", "out", "has no config.json"},
      {"pipe", "out", "pipe or a device"},
  };
  for (const auto& [from, to, cause] : cases) {
    EXPECT_TRUE(failed(run({"quantize", from, to, "--format", "fp8-row"}), 1, cause));
  }
  EXPECT_TRUE(read("in") == source);
  EXPECT_THAT(files(), ElementsAre("hard", "in", "pipe", "soft"));
}

TEST_F(CliQuantize, LackOfSpaceKeepsTheOldOutput) {
  write("out", old_output);
  const Checkpoint source{{{"long", {"U8", {100'000}, std::string(100'000, 'a')}}}};
  EXPECT_TRUE(failed(quantize(source, {}, {.file_size_limit = 50'000}), 1, "File too large"));
  EXPECT_EQ(read("out"), old_output);
  EXPECT_THAT(files(), ElementsAre("in", "out"));
}

TEST_F(CliQuantize, ASignalKeepsTheOldOutput) {
  const Checkpoint source = many_tensors();
  write("out", old_output);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGKILL}) {
    EXPECT_EQ(quantize(source, {}, {.signal = signal}).status, -signal);
    EXPECT_EQ(read("out"), old_output);
    // Where the file system has no nameless files, the next run tidies up after SIGKILL.
    if (signal != SIGKILL) {
      EXPECT_THAT(files(), ElementsAre("in", "out"));
    }
  }
}

TEST_F(CliQuantize, ReplacingAPrivateFileKeepsItPrivate) {
  write("out", old_output);
  const fs::perms owner_only = fs::perms::owner_read | fs::perms::owner_write;
  fs::permissions(folder / "out", owner_only);
  ASSERT_TRUE(succeeded(quantize({{{"w", small_matrix()}}})));
  EXPECT_EQ(output().tensors.size(), 2U);
  EXPECT_EQ(fs::status(folder / "out").permissions(), owner_only);
  EXPECT_THAT(files(), ElementsAre("in", "out"));
}

}  // namespace
}  // namespace tilecast::test
