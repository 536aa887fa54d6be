// Kernel specs as text, and the kernels of each GPU target. None of this needs a GPU.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <string>

#include "tests/support/device.h"
#include "tests/support/refusal.h"

namespace tilecast::test {
namespace {

using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

const std::string clean_spec =
    "quantize recipe=group in=bf16 out=e4m3 width=7168 group=128 scales=row-major target=sm_90a";

/// Between them these have every operation, recipe, dtype, layout and flag.
constexpr std::array representative_specs{
    "quantize recipe=tensor in=bf16 out=e4m3 width=7168 scale=given amax=yes noop=yes",
    "quantize recipe=tensor in=fp32 out=e5m2 width=46 scale=current-kept pow2=yes size=small",
    "quantize recipe=tensor in=fp32 out=fp16 width=4096 scale=one wide=yes",
    "quantize recipe=group in=bf16 out=e4m3 width=7168 group=128 scales=column-major",
    "quantize recipe=group in=fp16 out=e5m2 width=2880 group=96 scales=packed-ue8m0 size=small",
    "quantize recipe=group in=fp32 out=e4m3 width=46 group=7 align=1",
    "quantize recipe=row in=fp32 out=e4m3 width=16384 amax=yes",
    "quantize recipe=row in=bf16 out=e4m3 width=1000003",
    "quantize recipe=1x128 in=fp16 out=e4m3 width=576 scales=column-major pow2=yes",
    "quantize recipe=128x128 in=bf16 out=e4m3 width=7168 scales=padded",
    "quantize recipe=128x128 in=fp32 out=e5m2 width=1040 size=small noop=yes",
    "dequantize recipe=tensor in=e5m2 out=fp16 width=7168",
    "dequantize recipe=group in=e4m3 out=bf16 width=7168 group=128 scales=packed-ue8m0",
    "dequantize recipe=128x128 in=e4m3 out=fp32 width=50257 scales=padded",
    "quantize recipe=mxfp8 in=bf16 out=e4m3 width=7168 scales=swizzled-128x4 "
    "columnwise=untransposed",
    "quantize recipe=mxfp4 in=fp32 out=e2m1 width=46 scales=swizzled-8x4 stochastic=yes size=small",
    "quantize recipe=nvfp4 in=bf16 out=e2m1 width=7168 scales=swizzled-128x4 amax=yes "
    "columnwise=transposed hadamard=yes",
    "quantize recipe=tensor in=bf16 out=bf16 width=2880 rowwise=no columnwise=transposed "
    "hadamard=yes",
    "quantize recipe=row in=fp16 out=e5m2 width=1040 rowwise=no columnwise=transposed",
    "quantize recipe=group in=bf16 out=e4m3 width=7168 group=128 activation=silu gated=yes",
    "quantize recipe=mxfp8 in=bf16 out=e5m2 width=4096 activation=gelu backward=yes "
    "bias-gradient=yes",
    "quantize recipe=group in=bf16 out=e4m3 width=7168 group=128 residual=yes norm=rms",
    "quantize recipe=nvfp4 in=fp16 out=e2m1 width=4096 norm=layer",
    "quantize recipe=mxfp8 in=bf16 out=e4m3 width=7168 members=grouped first-dims=yes",
    "quantize recipe=1x128 in=bf16 out=e4m3 width=2048 members=list columnwise=transposed",
    "dequantize recipe=nvfp4 in=e2m1 out=bf16 width=7168 scales=swizzled-128x4 amax=yes",
    "dequantize recipe=mxfp4 in=e2m1 out=fp32 width=576 rowwise=no columnwise=transposed",
    "amax in=bf16 width=7168",
    "clear-amax width=1 noop=yes",
    "scale-from-amax out=e4m3 width=1 pow2=yes",
};

std::string canonical(const std::string& spec) { return emit(spec, TILECAST_STAGE_SPEC); }

tilecast_status try_emit(const std::string& spec) {
  char* bytes = nullptr;
  const tilecast_status status = tilecast_emit(spec.c_str(), TILECAST_STAGE_CUDA, &bytes, nullptr);
  tilecast_bytes_free(bytes);
  return status;
}

using Targets = testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(, Targets,
                         testing::Values("sm_80", "sm_86", "sm_89", "sm_90a", "sm_100", "sm_120"),
                         [](const auto& target) { return target.param; });

TEST_P(Targets, KernelsCompileToCubins) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  for (const char* spec : representative_specs) {
    SCOPED_TRACE(spec);
    const std::string cubin =
        emit(fmt::format("{} target={}", spec, GetParam()), TILECAST_STAGE_CUBIN);
    EXPECT_EQ(cubin.substr(0, 4), "\177ELF");
  }
}

TEST_P(Targets, PtxIsForTheTarget) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  EXPECT_THAT(emit("quantize recipe=row width=512 target=" + GetParam(), TILECAST_STAGE_PTX),
              HasSubstr(".target " + GetParam()));
}

TEST(Emit, CudaSourceIncludesNoHeader) {
  for (const std::string spec : representative_specs) {
    const std::string source = emit(spec + " target=sm_90a", TILECAST_STAGE_CUDA);
    EXPECT_THAT(source, HasSubstr("__global__")) << spec;
    EXPECT_THAT(source, Not(HasSubstr("#include"))) << spec;
  }
}

TEST(Emit, TheIrStagesAreInTheTileDialectAndDiffer) {
  const std::string program = emit(clean_spec, TILECAST_STAGE_TILE_IR);
  EXPECT_THAT(program, HasSubstr("tile."));
  EXPECT_NE(program, emit(clean_spec, TILECAST_STAGE_THREAD_IR));
}

TEST(Spec, TheCanonicalLineDescribesTheSameKernel) {
  for (const char* spec : representative_specs) {
    const std::string line = canonical(spec);
    EXPECT_EQ(canonical(line), line);
    EXPECT_EQ(emit(line, TILECAST_STAGE_CUDA), emit(spec, TILECAST_STAGE_CUDA)) << spec;
  }
}

TEST(Spec, CaseSpacingLineEndsAndOrderDoNotMatter) {
  const std::string expected = canonical(clean_spec);
  EXPECT_THAT(expected, StartsWith("quantize "));
  EXPECT_EQ(canonical(clean_spec + "\r\n"), expected);
  EXPECT_EQ(canonical("\n  " + clean_spec + " \n\n"), expected);
  EXPECT_EQ(canonical("QUANTIZE Recipe=Group IN=BF16 out=E4M3 width=7168 group=128 "
                      "scales=Row-Major target=SM_90A"),
            expected);
  EXPECT_EQ(canonical("quantize\trecipe=group   in=bf16 out=e4m3\r\nwidth=7168 group=128 "
                      "scales=row-major target=sm_90a"),
            expected);
  EXPECT_EQ(canonical("quantize target=sm_90a scales=row-major group=128 width=7168 out=e4m3 "
                      "in=bf16 recipe=group"),
            expected);
}

TEST(Spec, AWrongLineIsToldItsFault) {
  const std::initializer_list<std::pair<const char*, const char*>> lines_and_words{
      {"", "empty"},
      {" \r\n", "empty"},
      {"quantise width=64", "quantise"},
      {"quantize recipe=group", "width"},
      {"quantize width=64 colour=red", "colour"},
      {"quantize width=64 width=64", "width"},
      {"quantize width=64 pow2", "pow2"},
      {"quantize width=", "width"},
      {"quantize width=0", "width"},
      {"quantize width=-64", "width"},
      {"quantize width=64x", "64x"},
      {"quantize width=6.4", "6.4"},
      {"quantize width=99999999999999999999", "width"},
      {"quantize activation=silu gated=yes backward=yes width=8589934592", "under 2^32"},
      {"update-scales width=4294967296", "shorter than 2^32"},
      {"quantize width=64 recipe=2x2", "2x2"},
      {"quantize width=64 recipe=group group=0", "group"},
      {"quantize width=64 in=fp64", "fp64"},
      {"quantize width=64 in=e4m3", "in="},
      {"quantize width=64 recipe=row out=bf16", "e4m3"},
      {"dequantize width=64 in=bf16", "e4m3"},
      {"quantize width=64 recipe=row scales=diagonal", "diagonal"},
      {"quantize width=64 recipe=nvfp4 out=e4m3", "e2m1"},
      {"quantize width=45 recipe=mxfp4 out=e2m1", "even"},
      {"quantize width=64 recipe=row scales=swizzled-128x4", "swizzled"},
      {"quantize width=64 recipe=mxfp8 stochastic=yes", "stochastic"},
      {"quantize width=64 columnwise=sideways", "sideways"},
      {"quantize width=64 align=0", "align"},
      {"quantize width=64 align=3", "align"},
      {"quantize width=64 align=32", "align"},
      {"quantize width=64 amax=maybe", "maybe"},
      {"quantize width=64 target=hopper", "hopper"},
      {"quantize width=64 target=sm_90a;x", "target"},
  };
  for (const auto& [line, word] : lines_and_words) {
    EXPECT_TRUE(refused(try_emit(line), {word})) << line;
  }
}

TEST(Spec, AHugeLineGetsAShortMessage) {
  EXPECT_TRUE(refused(try_emit("quantize width=64 " + std::string(10'000'000, 'x')), {}));
  EXPECT_LT(std::string_view(tilecast_last_error()).size(), 1000U);
}

}  // namespace
}  // namespace tilecast::test
