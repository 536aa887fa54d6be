// Processes that run from packs.
#include <cstdlib>
#include <thread>

#include "tests/packs/pack_files.h"
#include "tests/programs/gemm_programs.h"
#include "tilecast/manifest.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

int64_t count(tilecast_counter counter) {
  int64_t value = 0;
  check(tilecast_get_counter(counter, &value));
  return value;
}

auto RanFromAPack() { return SucceededWith(0, 0); }
auto Missed(const std::string& cause) { return FailedWith(TILECAST_ERROR_UNAVAILABLE, cause); }

class Packs : public PackTest {
 protected:
  Packs() { environment_["TILECAST_JIT"] = "0"; }

  void use_pack_only_library() {
    const fs::path bin = fs::read_symlink("/proc/self/exe").parent_path();
    environment_["LD_LIBRARY_PATH"] = bin / "../lib/pack-only";
    environment_["TILECAST_JIT"] = std::nullopt;
  }

  /// Builds the pack from what a miss says to add, and for the target that it names.
  void follow_advice(const Outcome& miss) {
    const size_t target = miss.output.find("--arch ") + 7;
    const size_t lines = miss.output.find(":\n", target);
    write_file(path_, build(miss.output.substr(lines + 2, miss.output.find("<end>") - lines - 2),
                            miss.output.substr(target, lines - target).c_str()));
    environment_["TILECAST_PACK"] = path_;
  }
};

/// Marks where the message of a miss ends.
void require(tilecast_status status) {
  if (status != TILECAST_OK) throw Error(status, tilecast_last_error() + std::string("<end>"));
}

const Scenario three_kernels("three_kernels", [] {
  const QuantizeJob job({.scheme = {.current_scaling = true}, .shape = {4, 256}});
  const tilecast_status status = job.run();
  EXPECT_TRUE(status == TILECAST_OK ? job.matches_reference() : job.untouched());
  EXPECT_EQ(count(status == TILECAST_OK ? TILECAST_COUNTER_PACK_HITS : TILECAST_COUNTER_MISSES), 3);
  EXPECT_THAT(read_file("/proc/self/maps"), Not(HasSubstr("libnvrtc")));
  require(status);
});

TEST_F(Packs, AMissWithNoCompilerPrintsTheLinesThatMendIt) {
  use_test_device();
  environment_["TILECAST_JIT"] = std::nullopt;
  environment_["TILECAST_PACK"] = std::nullopt;
  environment_["TILECAST_NVRTC"] = environment_["TILECAST_HOST_CXX"] = root_ / "missing";
  const Outcome miss = run(three_kernels);
  ASSERT_THAT(miss, AllOf(Missed("missing"), Missed("No pack is loaded")));
  EXPECT_EQ(count_of(miss.output, "Failure"), 1) << miss;
  follow_advice(miss);
  const Outcome hit = run(three_kernels);
  EXPECT_THAT(hit, RanFromAPack());
  EXPECT_EQ(hit.errors, "");
  EXPECT_THAT(cache_files(), IsEmpty());
}

TEST_F(Packs, WithJitOffEvenTheDiskCacheIsNotUsed) {
  write_file(path_, build("quantize recipe=group width=384 rows=4"));
  environment_["TILECAST_JIT"] = "1";
  ASSERT_THAT(run(), Compiled());
  environment_["TILECAST_JIT"] = " Off ";
  EXPECT_THAT(run(), AllOf(Missed("TILECAST_JIT is 0"), Missed("kernels.pack lacks the kernel")));
  environment_["TILECAST_JIT"] = "never";
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_INVALID_ARGUMENT, "TILECAST_JIT is 'never'"));
}

const Scenario compile_ahead("compile_ahead", [] {
  const std::string_view text = group_manifest;
  check(tilecast_manifest_compile(text.data(), text.size(), TILECAST_DEVICE_AUTO, 0));
});

TEST_F(Packs, AMissNamesTheTargetThatAPackLacks) {
  PackParts parts(build());
  parts.index = replaced(parts.index, "target=emulator", "target=sm_89");
  write_file(path_, parts.sealed());
  EXPECT_THAT(run(), Missed("is for sm_89, not for emulator"));
  EXPECT_THAT(run(compile_ahead), Missed("is for sm_89, not for emulator"));
}

TEST_F(Packs, AListIsSearchedAndAWrongPathIsAnError) {
  const std::string other = root_ / "other.pack";
  write_file(other, build("quantize recipe=group width=384 rows=4"));
  environment_["TILECAST_PACK"] = other + "::" + path_.string();
  environment_["TILECAST_JIT"] = "1";
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_FILE, "kernels.pack': No such file"));
  write_file(path_, build());
  EXPECT_THAT(run(), RanFromAPack());
}

std::string later_pack() { return std::getenv("LATER_PACK"); }

const Scenario load_memory("load_memory", [] {
  const QuantizeJob job(group_case());
  EXPECT_EQ(job.run(), TILECAST_ERROR_UNAVAILABLE);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      std::string bytes = read_file(later_pack());
      EXPECT_EQ(tilecast_pack_load_memory(bytes.data(), bytes.size()), TILECAST_OK);
      std::ranges::fill(bytes, 0);
      EXPECT_TRUE(quantizes_exactly(group_case()));
    });
  }
  threads.clear();
  EXPECT_EQ(count(TILECAST_COUNTER_PACK_HITS), 1);
});

const Scenario load_file("load_file", [] {
  check(tilecast_pack_load_file(later_pack().c_str()));
  fs::remove(later_pack());
  EXPECT_TRUE(quantizes_exactly(group_case()));
});

TEST_F(Packs, TheApiLoadsFromMemoryOrAFileThatThenGoesAway) {
  write_file(path_, build());
  environment_["TILECAST_PACK"] = std::nullopt;
  environment_["LATER_PACK"] = path_;
  EXPECT_THAT(run(load_memory), RanFromAPack());
  EXPECT_THAT(run(load_file), RanFromAPack());
}

TEST_F(Packs, ADamagedKernelIsPassedOverOrElseNamed) {
  const std::string pack = build();
  PackParts parts(pack);
  parts.blocks[parts.offset_of("kernel") + 100] ^= 1;
  write_file(path_, parts.sealed());
  EXPECT_THAT(run(), FailedWith(TILECAST_ERROR_FILE, "has a wrong checksum"));

  write_file(root_ / "good.pack", pack);
  environment_["TILECAST_PACK"] = fmt::format("{}:{}/good.pack", path_.string(), root_.string());
  EXPECT_THAT(run(), RanFromAPack());

  environment_["TILECAST_PACK"] = path_;
  environment_["TILECAST_JIT"] = "1";
  const Outcome outcome = run();
  EXPECT_THAT(outcome, Compiled());
  EXPECT_THAT(outcome.errors, HasSubstr("kernels.pack is damaged"));
}

TEST_F(Packs, AnotherGeneratorGivesItsTuningButNoKernel) {
  const std::string pack =
      build(group_manifest, "emulator",
            "tilecast-tuning 1\nemulator | sms=0 rows=4 | quantize recipe=group "
            "width=256 walk-columns=8x32x1x1 threads=32 target=emulator\n");
  write_file(path_, of_another_generator(pack));
  environment_["TILECAST_PACK"] = path_.string() + ':' + path_.string();
  EXPECT_THAT(run(), Missed("another generator"));

  environment_["TILECAST_JIT"] = "1";
  environment_["TILECAST_LOG"] = "info";
  const Outcome outcome = run();
  EXPECT_THAT(outcome, Compiled());
  EXPECT_EQ(count_of(outcome.errors, "[warn]"), 1) << outcome;
  EXPECT_THAT(outcome.errors, ContainsRegex("compiled in .* threads=32 "));
}

const Scenario cannot_emit("cannot_emit", [] { emit("quantize width=256", TILECAST_STAGE_CUDA); });

TEST_F(Packs, ThePackOnlyLibraryRunsPacksAndSaysWhatItCannotDo) {
  use_test_device();
  use_pack_only_library();
  environment_["TILECAST_PACK"] = std::nullopt;
  const Outcome miss = run(three_kernels);
  ASSERT_THAT(miss, Missed("pack-only library"));
  follow_advice(miss);
  EXPECT_THAT(run(three_kernels), RanFromAPack());
  EXPECT_THAT(run(cannot_emit), FailedWith(TILECAST_ERROR_UNSUPPORTED, "pack-only library"));
}

const Scenario own_program("own_program", [] {
  const Program program("\xEF\xBB\xBF" + edited(int8_example, "\n", " // Edited.\r\n"));
  Matrix x = Matrix::zeros(TILECAST_DTYPE_BF16, 2, 256);
  Matrix expected_codes = Matrix::zeros(TILECAST_DTYPE_UINT8, 2, 256);
  for (int64_t i = 0; i < 512; ++i) {
    expected_codes.code(i / 256, i % 256) = 127 - i % 32;
    x.set(i / 256, i % 256, static_cast<float>(127 - i % 32));
  }
  const DeviceMatrix input = DeviceMatrix::input(x);
  const DeviceMatrix codes = DeviceMatrix::output(TILECAST_DTYPE_UINT8, 2, 256);
  const DeviceMatrix scales = DeviceMatrix::output(TILECAST_DTYPE_FP16, 2, 8);
  EXPECT_EQ(try_launch(program, 2, 256, {input.buffer(), codes.buffer(), codes.buffer()}),
            TILECAST_ERROR_INVALID_ARGUMENT);
  require(try_launch(program, 2, 256, {input.buffer(), codes.buffer(), scales.buffer()}));
  EXPECT_TRUE(codes.holds(expected_codes));
});

TEST_F(Packs, AUsersProgramRunsFromAPackWithNoMlir) {
  use_test_device();
  environment_["TILECAST_PACK"] = std::nullopt;
  const Outcome miss = run(own_program);
  ASSERT_THAT(miss, Missed("TILECAST_JIT is 0"));
  use_pack_only_library();
  EXPECT_THAT(run(own_program), Missed("no loaded pack of its generator has this program"));
  follow_advice(miss);
  EXPECT_THAT(run(own_program), RanFromAPack());
}

const Scenario gemm_programs("gemm_programs", [] {
  slots::Gemm gemm(3, 64, 256);
  gemm.encode_like_nf4();
  require(gemm.set_epilogue(slots::epilogue_text("%f: f32", "%y = arith.negf %x : !x"), {}, {1}));
  require(gemm.run());
  gemm.expect([&](int64_t i, int64_t j) { return -gemm.sum(i, j); });
});

TEST_F(Packs, AGemmsEpilogueAndDecoderRunFromAPackWithNoMlir) {
  use_test_device();
  environment_["TILECAST_PACK"] = std::nullopt;
  Outcome miss = run(gemm_programs);
  ASSERT_THAT(miss, Missed("TILECAST_JIT is 0"));
  miss.output.replace(miss.output.find("rows=all"), 8, "rows=3");
  use_pack_only_library();
  follow_advice(miss);
  EXPECT_THAT(run(gemm_programs), RanFromAPack());
}

}  // namespace
}  // namespace tilecast::test
