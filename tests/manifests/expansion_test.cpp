// From a manifest's text to its kernels. Nothing here compiles one.
#include <gmock/gmock.h>

#include <set>
#include <sstream>

#include "tests/gemm/call.h"
#include "tests/programs/helpers.h"
#include "tests/support/refusal.h"
#include "tilecast/manifest.h"

namespace tilecast::test {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;
using testing::SizeIs;

using Specs = std::set<std::string>;

Specs expand(const std::string& text, const char* target = "sm_90a") {
  char* bytes = nullptr;
  check(tilecast_manifest_expand(text.data(), text.size(), target, &bytes));
  std::istringstream lines(bytes);
  tilecast_bytes_free(bytes);
  Specs specs;
  for (std::string line; std::getline(lines, line);) EXPECT_TRUE(specs.insert(line).second);
  return specs;
}

tilecast_status try_expand(const std::string& text) {
  char* bytes = nullptr;
  const auto status = tilecast_manifest_expand(text.data(), text.size(), "sm_90a", &bytes);
  tilecast_bytes_free(bytes);
  return status;
}

Specs canonical(const std::string& start, std::initializer_list<const char*> ends) {
  Specs specs;
  for (const char* end : ends) specs.insert(emit(start + ' ' + end, TILECAST_STAGE_SPEC));
  return specs;
}

TEST(ManifestText, ListsGiveAllCombinationsHoweverTheyAreTyped) {
  const Specs expected = canonical("quantize", {"recipe=row width=64", "recipe=row width=96",
                                                "recipe=mxfp8 width=64", "recipe=mxfp8 width=96"});
  for (const char* text : {
           "quantize recipe=row,mxfp8 width=64,96",
           "\xEF\xBB\xBFTILECAST-MANIFEST 1\r\n\r\n QUANTIZE\tRecipe = Row, MXFP8 width=64 ,96 "
           "\r\n",
           "# é\rquantize recipe=row width=64,96#,128\rquantize recipe=mxfp8 width=96,64,96\r",
           "tilecast-manifest 1\nquantize recipe=row width=64,96\n"
           "\xEF\xBB\xBFtilecast-manifest 1\nquantize recipe=row,mxfp8 width=64,96 rows=1 .. 1 "
           "size=large\n",
       }) {
    EXPECT_EQ(expand(text), expected) << text;
  }
  EXPECT_THAT(expand(""), IsEmpty());
}

TEST(ManifestText, ATargetKeepsALineToItself) {
  const std::string text = "gemm loop=hopper target=sm_90a,emulator\nclear-amax";
  EXPECT_THAT(expand(text, "SM_90a"), SizeIs(2));
  EXPECT_THAT(expand(text, "sm_89"), ElementsAre("clear-amax amax=yes target=sm_89"));
}

TEST(ManifestText, ATargetsSuffixDoesNotMatter) {
  const std::string text = "clear-amax target=sm_90,sm_100a";
  EXPECT_THAT(expand(text, "sm_90a"), ElementsAre("clear-amax amax=yes target=sm_90a"));
  EXPECT_THAT(expand(text, "9.0"), ElementsAre("clear-amax amax=yes target=sm_90a"));
  EXPECT_THAT(expand(text, "sm_100a"), ElementsAre("clear-amax amax=yes target=sm_100"));
}

TEST(ManifestText, AScheduleThatCannotBeRunGivesWayToTheDefault) {
  const std::string quantizer = "quantize recipe=group width=256";
  EXPECT_EQ(expand(quantizer + " walk-columns=8x32x1x1 threads=33"), expand(quantizer));
  const std::string product = "gemm n=256 k=256 rows=64";
  const std::string hopper = " loop=hopper m-side=tokens tokens=128 channels=128 stages=3";
  EXPECT_THAT(expand(product + hopper), ElementsAre(HasSubstr("channels=128 slices=1 stages=3")));
  EXPECT_EQ(expand(product + hopper, "sm_120"), expand(product, "sm_120"));
  EXPECT_TRUE(refused(try_expand(product + hopper + " in=fp32"), {"both bf16"}));
  EXPECT_TRUE(refused(try_expand(product + " tokens=128"), {"schedule"}));
}

/// Lines as the first release records and lists them. Every later one must read each.
TEST(ManifestText, Version1IsRead) {
  for (const char* line : {
           "quantize recipe=group in=bf16 out=e4m3 width=256 group=128 scales=row-major rows=all",
           "quantize recipe=mxfp8 in=fp16 out=e5m2 width=96 scales=swizzled-128x4 "
           "columnwise=transposed align=8 rows=all",
           "quantize recipe=row in=bf16 out=e4m3 width=256 scales=row-major align=16 wide=yes "
           "walk-rows=1x1x1x1 walk-columns=8x32x1x1 threads=32 target=sm_90a",
           "dequantize recipe=nvfp4 in=e2m1 out=bf16 width=256 scales=row-major amax=yes rows=all",
           "route from=ids experts=8 rows=all",
           "combine in=bf16 out=bf16 width=256 top-k=2 routing-weights=fp32 rows=all",
           "gemm in=e4m3 by=e4m3 block-scaled=yes out=bf16 n=256 k=256 rows=all",
           "gemm in=bf16 by=bf16 batches=host out=bf16 loop=portable m-side=channels tokens=8 "
           "channels=128 slices=1 stages=3 cluster=1 n=80 k=272 batch-count=2 tile-size=16 "
           "rows=all",
           "moe hidden=256 intermediate=128 experts=4 top-k=2 weights=128x128 gate=halves in=bf16 "
           "out=bf16 tokens=1..64",
       }) {
    EXPECT_THAT(expand(std::string("tilecast-manifest 1\n") + line), Not(IsEmpty())) << line;
  }
}

TEST(ManifestText, AnErrorNamesItsLineAndCause) {
  const std::string layer = "moe hidden=64 intermediate=64 experts=2 top-k=2 ";
  const std::initializer_list<std::pair<std::string, const char*>> lines_and_words{
      {"quantise width=64", "'quantise'"},
      {"quantize width=64,wide", "'wide'"},
      {"quantize width=64,", "width is ''"},
      {"quantize width=1,024", "thousands"},
      {"quantize width=64 rows=8 rows=9", "given once"},
      {"quantize width=64 rows", "NAME=VALUE"},
      {"quantize width=64 rows=9..8", "1..4096"},
      {"quantize width=-1 rows=all", "width must be"},
      {"quantize width=64 recipe=nvfp4 out=e4m3 rows=all", "e2m1"},
      {"quantize width=64 tokens=all", "rows"},
      {"gemm n=64 k=64 tokens=all", "rows"},
      {"gemm rows=all", "n and k"},
      {"gemm expanded=int4 n=64 k=64", "repacked=yes"},
      {"gemm by=int4 n=64 k=64", "expanded=int4"},
      {"gemm in=e4m3 expanded=row repacked=yes n=64 k=64", "in=bf16 or fp16"},
      {"repack expanded=int4 weight-group=16", "32, 64 or 128"},
      {layer + "weights=int4 weight-group=96", "32, 64 or 128"},
      {layer + "weights=int4 weight-scales=e4m3", "bf16, fp16 or fp32"},
      {layer + "weights=mxfp4 zero-points=yes", "weights=int4"},
      {layer + "weights=bf16 repacked=yes", "quantized weights"},
      {layer + "weights=row format=fp8-per-row repacked=yes", "in=bf16 or fp16"},
      {"gemm n=64 k=24", "multiple of 16"},
      {"gemm n=64 k=64 batches=device", "batch-count and tile-size"},
      {"gemm n=64 k=64 tile-size=8", "batches=host"},
      {"gemm n=64 k=64 in=fp32", "both bf16"},
      {layer, "weights is missing"},
      {layer + "weights=fp8", "128x128"},
      {layer + "weights=bf16 rows=all", "tokens"},
      {layer + "weights=bf16 format=mxfp8", "UNQUANTIZED"},
      {layer + "weights=bf16 tile-size=12", "multiple of 8"},
      {"program width=64", "its text"},
      {"program width=64\n| func.func", "program's text, line 2, column 1"},
      {"| func.func", "'program' line"},
      {"tilecast-manifest", "tilecast-manifest 1"},
  };
  for (const auto& [line, word] : lines_and_words) {
    EXPECT_TRUE(refused(try_expand("# a\r\nclear-amax\n" + line), {"manifest:3: ", word})) << line;
  }
  EXPECT_TRUE(refused(try_expand("tilecast-manifest 2\nnew words"), {"manifest:1: ", "version 2"},
                      TILECAST_ERROR_FILE));
  EXPECT_TRUE(refused(try_expand({"\xFF\xFEq\0", 4}), {"UTF-16"}));
  EXPECT_TRUE(refused(tilecast_manifest_compile_file("no/such.txt", TILECAST_DEVICE_EMULATOR, 0),
                      {"no/such.txt", "No such file"}, TILECAST_ERROR_FILE));
  EXPECT_TRUE(refused(tilecast_manifest_compile("", 0, TILECAST_DEVICE_EMULATOR, -1), {"threads"}));
}

TEST(ManifestText, AThousandsSeparatorMakesNoList) {
  for (const std::string number : {"7,168", "1,536", "2,880", "4,096", "8,192", "14,336", "16,384",
                                   "32,768", "50,257", "151,936", "1,500", "4,194,304"}) {
    std::string digits = number;
    std::erase(digits, ',');
    for (const char* start : {"quantize width=", "QUANTIZE Width = ", "amax width=64 rows=1..",
                              "gemm k=64 n=", "moe hidden=", "amax width=64, "}) {
      EXPECT_TRUE(refused(try_expand(start + number), {"thousands", digits})) << start;
    }
  }
  for (const char* list : {"4096,7,168", "7,168,14,336", "7,168, 4096", "4, 096"}) {
    EXPECT_TRUE(refused(try_expand(std::string("quantize width=") + list), {"thousands"})) << list;
  }
  EXPECT_TRUE(refused(try_expand("amax width=7,168"), {"'7, 168'"}));
  EXPECT_EQ(expand("amax width=7, 168"), canonical("amax", {"width=7", "width=168"}));
}

TEST(ManifestText, UsualListsAreNoThousands) {
  for (const std::string list :
       {"128,256", "32,256", "1,128", "64,192", "256,384", "100,200", "128,256,512",
        "1,10,100,1000", "176,184,192", "32,160,256", "768,1024"}) {
    EXPECT_THAT(expand("amax width=" + list), SizeIs(std::ranges::count(list, ',') + 1)) << list;
  }
  EXPECT_THAT(expand("gemm n=64 k=64 rows=1 sms=78,132 # 7,168"), SizeIs(1));
  EXPECT_THAT(expand("quantize recipe=1x128,128x128 width=256"), SizeIs(2));
}

std::string sizes(int count, int first = 1024) {
  std::string list = std::to_string(first);
  for (int i = 1; i < count; ++i) list += fmt::format(",{}", first + 16 * i);
  return list;
}

TEST(ManifestText, TheWorkOfPlanningHasLimits) {
  EXPECT_TRUE(refused(try_expand(fmt::format("gemm rows=1 n={0} k={0}", sizes(250))),
                      {"manifest:1: ", "4096 combinations"}));
  EXPECT_TRUE(refused(try_expand(fmt::format("gemm n={0} k={0}", sizes(17))),
                      {"manifest:1: the line", "256 GEMMs"}));
  std::string layers;
  std::string quantizers;
  for (int line = 1; line <= 17; ++line) {
    layers += fmt::format("moe hidden={0} intermediate={0} experts={1} top-k=1 weights=bf16\n",
                          sizes(16), line);
    quantizers += fmt::format("quantize recipe=group width={0} group={0}\n", sizes(64));
  }
  EXPECT_TRUE(refused(try_expand(layers), {"manifest:9: the manifest", "2048 GEMMs"}));
  EXPECT_TRUE(refused(try_expand(quantizers), {"manifest:17: ", "65536 combinations"}));

  const std::string line = "gemm n=64 k=64 rows=1..1024\n";
  std::string ranks;
  for (int rank = 0; rank < 4096; ++rank) ranks += line;
  EXPECT_EQ(expand(ranks), expand(line));
}

TEST(ManifestText, HasLimits) {
  EXPECT_TRUE(refused(try_expand(std::string((16 << 20) + 1, '\n')), {"16777216 bytes"}));
  EXPECT_TRUE(refused(tilecast_manifest_compile_file("/dev/zero", TILECAST_DEVICE_EMULATOR, 0),
                      {"/dev/zero", "16777216 bytes"}));
  EXPECT_TRUE(refused(try_expand(std::string(4097, 'x')), {"manifest:1: ", "4096"}));
  std::string line = "quantize";
  for (int field = 0; field < 64; ++field) line += fmt::format(" f{}=1,2", field);
  EXPECT_TRUE(refused(try_expand(line), {"manifest:1: ", "4096 combinations"}));
}

TEST(ManifestRows, AQuantizerGetsTheFormsOfItsRowCounts) {
  const std::string line = "quantize recipe=group width=7168";
  EXPECT_EQ(expand(line + " rows=all"), canonical(line, {"size=small", "", "wide=yes"}));
  EXPECT_EQ(expand(line + " rows=1..585"), canonical(line, {"size=small"}));
  EXPECT_EQ(expand(line + " rows=586..299593"), canonical(line, {""}));
  EXPECT_EQ(expand(line + " rows=all wide=no"), canonical(line, {"size=small", ""}));
  const std::string both = "quantize recipe=nvfp4 width=7168 columnwise=transposed";
  EXPECT_EQ(expand(both + " rows=1..4096"),
            canonical(both, {"size=small", "", "row-align=4", "row-align=2"}));
  EXPECT_EQ(expand(both + " rows=4100"), canonical(both, {"row-align=4"}));
}

TEST(ManifestRows, ACallGetsAllItsKernels) {
  EXPECT_EQ(expand("quantize scale=current width=64 rows=8"),
            canonical("", {"clear-amax", "amax width=64", "quantize scale=current width=64"}));
  EXPECT_EQ(expand("route rows=32768"), canonical("route", {""}));
  EXPECT_EQ(expand("route rows=all"), canonical("route", {"", "step=count", "step=place"}));
}

TEST(ManifestRows, AProductGetsExactlyTheSchedulesOfItsCalls) {
  products::Product product{.inputs = products::deepseek, .n = 1536, .k = 7168};
  Specs called;
  for (int32_t rows = 1; rows <= 5000; rows += rows < 300 ? 1 : 7) {
    product.rows = {rows};
    products::Call call(product);
    call.activations.set_attribute(TILECAST_TENSOR_DEVICE, TILECAST_DEVICE_EMULATOR);
    called.insert(call.spec());
  }
  const std::string line = "gemm in=e4m3 block-scaled=yes n=1536 k=7168";
  EXPECT_GT(called.size(), 2);
  EXPECT_EQ(expand(line + " rows=1..5000", "emulator"), called);
  EXPECT_THAT(expand(line, "emulator"), IsSupersetOf(called));
  EXPECT_NE(expand(line + " rows=1024 sms=16"), expand(line + " rows=1024"));
}

TEST(ManifestRows, ALayerGetsItsStepsOnAnyTarget) {
  const std::string line = "moe hidden=7168 intermediate=2048 experts=32 top-k=8 weights=128x128";
  EXPECT_THAT(expand(line + " tokens=1..4"),
              ElementsAre(HasSubstr("combines=bf16"), HasSubstr("batches=few")));
  EXPECT_THAT(expand(line + " tokens=9"),
              ElementsAre(HasSubstr("combine in=bf16 out=bf16 width=7168 top-k=8"),
                          AllOf(HasSubstr("batches=device out=bf16"), HasSubstr("tokens=8 ")),
                          HasSubstr("routed=yes swiglu=yes interleaved=yes out=e4m3"),
                          HasSubstr("independent=yes"), HasSubstr("route from=ids")));
  const Specs all = expand(line, "sm_89");
  EXPECT_THAT(all, AllOf(Contains(HasSubstr("step=place")), Contains(HasSubstr("wide=yes")),
                         Each(Not(HasSubstr("hopper")))));
  EXPECT_THAT(all, IsSupersetOf(expand(line + " tokens=3,77,4097,33333,1234567", "sm_89")));
}

TEST(ManifestRows, RepackedWeightsBringTheKernelThatRepacksThem) {
  const Specs repacking =
      canonical("repack", {"in=e4m3 expanded=mxfp4", "in=e4m3 expanded=mxfp4 restores=yes"});
  EXPECT_EQ(expand("repack in=e4m3 expanded=mxfp4 restores=no,yes rows=all"), repacking);
  EXPECT_THAT(expand("gemm in=e4m3 expanded=mxfp4 repacked=yes n=4096 k=14336 rows=1"),
              ElementsAre(HasSubstr("splits="), *repacking.begin(), *repacking.rbegin()));
  const std::string layer =
      "moe hidden=256 intermediate=128 experts=8 top-k=2 weights=mxfp4 tokens=9";
  const Specs w4a8 = expand(layer + " format=fp8-groups repacked=yes");
  EXPECT_THAT(w4a8, IsSupersetOf(repacking));
  EXPECT_EQ(expand(layer + " format=fp8-groups"), w4a8);
  EXPECT_THAT(expand(layer), IsSupersetOf(expand(layer + " repacked=yes")));
}

TEST(ManifestPrograms, TheTextSurvivesAnEditor) {
  std::string text = "program width=256\r\n";
  std::istringstream lines(std::string{int8_example});
  for (std::string line; std::getline(lines, line);) text += " | " + line + " \r\n";
  const Specs specs = expand(text);
  const Program program{std::string{int8_example}};
  const std::string spec = program.emit("width=256", TILECAST_STAGE_SPEC);
  EXPECT_THAT(specs, ElementsAre(spec));
  EXPECT_EQ(expand(spec), specs);
}

}  // namespace
}  // namespace tilecast::test
