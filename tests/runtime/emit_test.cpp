#include "tests/runtime/process.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

std::string spec_for(const std::string& target) {
  return "quantize recipe=group width=256 target=" + target;
}

tilecast_status try_emit(const char* spec, tilecast_stage stage) {
  char* bytes = nullptr;
  const tilecast_status status = tilecast_emit(spec, stage, &bytes, nullptr);
  EXPECT_EQ(bytes != nullptr, status == TILECAST_OK);
  tilecast_bytes_free(bytes);
  return status;
}

TEST(Emit, GivesEachStageAndTouchesNoCache) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  const int64_t before = compiles() + disk_hits();
  const std::string spec = emit(spec_for("sm_90a"), TILECAST_STAGE_SPEC);
  EXPECT_EQ(emit(spec, TILECAST_STAGE_SPEC), spec);
  EXPECT_THAT(emit(spec, TILECAST_STAGE_TILE_IR), HasSubstr("tile.reduce"));
  EXPECT_THAT(emit(spec, TILECAST_STAGE_THREAD_IR), Not(HasSubstr("tile.reduce")));
  EXPECT_THAT(emit(spec, TILECAST_STAGE_CUDA), HasSubstr("__global__"));
  const std::string ptx = emit(spec, TILECAST_STAGE_PTX);
  EXPECT_THAT(ptx, HasSubstr(".target sm_90a"));
  EXPECT_EQ(ptx.find('\0'), std::string::npos);
  EXPECT_THAT(emit(spec, TILECAST_STAGE_CUBIN), StartsWith("\177ELF"));
  EXPECT_EQ(compiles() + disk_hits(), before);
}

TEST(Emit, RefusesBadArguments) {
  constexpr auto refused = TILECAST_ERROR_INVALID_ARGUMENT;
  const std::string spec = spec_for("emulator");
  EXPECT_EQ(try_emit(spec.c_str(), TILECAST_STAGE_CUDA), TILECAST_OK);
  EXPECT_EQ(try_emit(spec.c_str(), TILECAST_STAGE_PTX), refused);
  EXPECT_EQ(try_emit(spec.c_str(), TILECAST_STAGE_CUBIN), refused);
  EXPECT_EQ(try_emit(spec.c_str(), tilecast_stage{6}), refused);
  EXPECT_EQ(try_emit("nonsense", TILECAST_STAGE_SPEC), refused);
  EXPECT_EQ(try_emit(nullptr, TILECAST_STAGE_SPEC), refused);
  EXPECT_EQ(tilecast_emit(spec.c_str(), TILECAST_STAGE_SPEC, nullptr, nullptr), refused);
}

TEST(Emit, ATargetNewerThanNvrtcNamesNvrtcDriverAndTarget) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  EXPECT_EQ(try_emit(spec_for("sm_199").c_str(), TILECAST_STAGE_CUBIN), TILECAST_ERROR_UNSUPPORTED);
  EXPECT_THAT(tilecast_last_error(), testing::ContainsRegex("NVRTC 1[0-9]\\..*sm_199.*driver"));
}

TEST(Emit, EachHopperLoopFencesGatheredRowsBeforeItsFirstWgmma) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  for (const std::string operands : {"in=bf16", "in=e4m3 block-scaled=yes", "expanded=mxfp4"}) {
    const std::string ptx = emit("gemm batches=device routed=yes " + operands, TILECAST_STAGE_PTX);
    const size_t wgmma = ptx.find("wgmma.mma_async");
    ASSERT_NE(wgmma, std::string::npos) << operands;
    const size_t wait = ptx.rfind("mbarrier.try_wait", wgmma);
    EXPECT_LT(ptx.find("fence.proxy.async", wait), wgmma) << operands;
  }
}

TEST(Emit, AGemmShowsTheProgramsInItsSlots) {
  EXPECT_THAT(emit("gemm expanded=nvfp4", TILECAST_STAGE_TILE_IR),
              testing::AllOf(HasSubstr("@decode("), HasSubstr("<f8E4M3FN, per = [1, 16]>"),
                             HasSubstr("@epilogue(")));
  EXPECT_THAT(emit("gemm in=e4m3 block-scaled=yes", TILECAST_STAGE_TILE_IR),
              testing::AllOf(HasSubstr("@promote("), HasSubstr("math.fma")));
}

using Nvrtc = ProcessTest;

const Scenario emit_cubin("emit_cubin", [] { emit(spec_for("sm_90a"), TILECAST_STAGE_CUBIN); });

TEST_F(Nvrtc, AWrongOverrideIsAnErrorNotAFallback) {
  environment_["TILECAST_NVRTC"] = root_ / "missing.so";
  EXPECT_THAT(run(emit_cubin), FailedWith(TILECAST_ERROR_UNAVAILABLE, "TILECAST_NVRTC is"));
  environment_["TILECAST_NVRTC"] = loaded_library("libc.so");
  EXPECT_THAT(run(emit_cubin), FailedWith(TILECAST_ERROR_UNAVAILABLE, "nvrtcVersion"));
}

TEST_F(Nvrtc, NeedsNoProgramsAndNoHeaders) {
  TILECAST_SKIP_WITHOUT_NVRTC();
  for (const std::string spec :
       {"quantize recipe=nvfp4 width=256", "gemm in=e4m3", "route experts=8"}) {
    EXPECT_THAT(emit(spec, TILECAST_STAGE_CUDA), Not(HasSubstr("#include"))) << spec;
  }
  environment_["PATH"] = root_;
  EXPECT_THAT(run(emit_cubin), SucceededWith(0, 0));
}

const Scenario run_without_nvrtc("run_without_nvrtc", [] {
  EXPECT_TRUE(quantizes_exactly(group_case()));
  EXPECT_EQ(loaded_library("libnvrtc"), fs::path());
});

TEST_F(Nvrtc, IsNotLoadedForADiskHitEvenFromANewPath) {
  TILECAST_SKIP_WITHOUT_GPU();
  use_test_device();
  ASSERT_TRUE(has_nvrtc());
  ASSERT_THAT(run(), Compiled());
  fs::create_symlink(loaded_library("libnvrtc.so"), root_ / "link.so");
  environment_["TILECAST_NVRTC"] = root_ / "link.so";
  EXPECT_THAT(run(run_without_nvrtc), HitTheDisk());
  // Any other file misses, and so has to be loaded.
  environment_["TILECAST_NVRTC"] = loaded_library("libc.so");
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_UNAVAILABLE, "nvrtcVersion"));
}

}  // namespace
}  // namespace tilecast::test
