// `tilecast pack`.
#include <nlohmann/json.hpp>

#include "tests/cli/command.h"

namespace tilecast::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

class PackCommand : public CommandTest {
 protected:
  PackCommand() {
    write("a.txt", "quantize recipe=group width=256 rows=4\n");
    write("b.txt", "quantize recipe=group width=256,384 rows=4\n");
  }

  Outcome pack(std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), "pack");
    return run(arguments, conditions);
  }

  Conditions conditions{{{"CUDA_VISIBLE_DEVICES", "-1"}, {"TILECAST_TUNING_FILE", "stored.txt"}}};
};

TEST_F(PackCommand, TheSameInputGivesTheSameBytes) {
  if (run({"info"}).output.find("NVRTC     not found") != std::string::npos) {
    GTEST_SKIP() << "needs NVRTC";
  }
  conditions.environment["TILECAST_CACHE_DIR"] = folder / "one";
  const Outcome first =
      pack({"build", "a.txt", "b.txt", "-o", "1.pack", "--arch", "sm_90a,sm_120,emulator", "-j1"});
  EXPECT_THAT(first.output, HasSubstr("1.pack: 6 kernels for emulator, sm_120, sm_90a"));
  write("c.txt", read("a.txt"));
  const std::vector<std::string> again{
      "build", "--arch", "Emulator, 9.0", "b.txt", "c.txt", "--arch", "SM120a", "-o", "2.pack"};
  conditions.environment["TILECAST_CACHE_DIR"] = folder / "two";
  for (const char* cache : {"cold", "warm"}) {
    ASSERT_TRUE(succeeded(pack(again)));
    EXPECT_TRUE(read("1.pack") == read("2.pack")) << cache;
  }
}

TEST_F(PackCommand, MergesListsAndVerifies) {
  ASSERT_TRUE(succeeded(pack({"build", "a.txt", "-o", "a.pack", "--arch", "emulator"})));
  ASSERT_TRUE(succeeded(pack({"build", "b.txt", "-o", "b.pack", "--arch", "emulator"})));
  ASSERT_TRUE(succeeded(pack({"build", "a.pack", "b.pack", "-o", "rebuilt.pack"})));
  ASSERT_TRUE(succeeded(pack({"merge", "a.pack", "b.pack", "-o", "a.pack"})));
  EXPECT_TRUE(read("a.pack") == read("rebuilt.pack"));

  const std::string list = pack({"list", "a.pack"}).output;
  EXPECT_THAT(list, testing::ContainsRegex("2 kernels.*\nquantize .*width=256.*\nquantize .*=384"));
  EXPECT_THAT(pack({"list", "a.pack", "--manifests"}).output, HasSubstr(read("b.txt")));
  EXPECT_EQ(nlohmann::json::parse(pack({"list", "--json", "a.pack"}).output).at("current"), true);
  write("list.txt", list);
  EXPECT_THAT(pack({"build", "list.txt", "-o", "list.pack", "--arch", "emulator"}).output,
              HasSubstr("2 kernels"));

  EXPECT_TRUE(succeeded(pack({"verify", "a.pack", "b.pack"})));
  std::string damaged = read("a.pack");
  damaged[damaged.size() / 2] ^= 1;
  write("a.pack", damaged);
  const Outcome outcome = pack({"verify", "a.pack", "b.pack"});
  EXPECT_TRUE(failed(outcome, 1, "a.pack is damaged: the kernel 'quantize"));
  EXPECT_THAT(outcome.output, testing::ContainsRegex("^b.pack: .*intact"));
  EXPECT_TRUE(failed(pack({"merge", "a.pack", "-o", "b.pack"}), 1, "a.pack is damaged"));
}

TEST_F(PackCommand, CarriesTheStoredTuningUnlessToldOtherwise) {
  write("stored.txt",
        "tilecast-tuning 1\nemulator | sms=0 rows=4 | quantize recipe=group width=256 "
        "walk-columns=8x32x1x1 threads=32 target=emulator\n");
  const auto list_with = [&](std::vector<std::string> arguments) {
    arguments.insert(arguments.begin(), {"build", "a.txt", "-o", "a.pack", "--arch", "emulator"});
    EXPECT_TRUE(succeeded(pack(arguments)));
    return pack({"list", "a.pack"}).output;
  };
  EXPECT_THAT(list_with({}), HasSubstr("threads=32 "));
  EXPECT_THAT(list_with({"--no-tuning"}), Not(HasSubstr("threads=32 ")));
  conditions.environment["TILECAST_TUNING_FILE"] = "/dev/null";
  EXPECT_THAT(list_with({"--tuning", "stored.txt"}), HasSubstr("threads=32 "));
}

TEST_F(PackCommand, NoCommandReplacesAFileOfAnotherKind) {
  const std::string checkpoint("\2\0\0\0\0\0\0\0{}", 10);
  write("in", checkpoint);
  // Each command, the kind that it may replace, and a file of that kind.
  const std::vector<std::tuple<std::vector<std::string>, std::string, std::string>> writers{
      {{"pack", "build", "a.txt", "--arch", "emulator", "-o"}, "a pack", "tilecast-pack 1"},
      {{"pack", "merge", "b.pack", "-o"}, "a pack", "tilecast-pack 1"},
      {{"quantize", "--format", "fp8-row", "in"}, "a safetensors file", checkpoint},
      {{"emit", "amax width=256", "-o"}, "not ", "tilecast-pack notes"},
      {{}, "a file of tuning results", "\xEF\xBB\xBF# Mine\r\n\r\n Tilecast-Tuning 1\r\n"},
      {{}, "a manifest", "tilecast-manifest 1\namax width=256\n"}};
  for (auto [command, own_kind, own_bytes] : writers) {
    if (command.empty()) continue;
    command.emplace_back("stored.txt");
    for (const auto& [writer, kind, bytes] : writers) {
      if (kind == own_kind) continue;
      write("stored.txt", bytes);
      EXPECT_TRUE(failed(run(command, conditions), 1, "stored.txt exists and is " + kind));
      EXPECT_EQ(read("stored.txt"), bytes);
    }
  }
  EXPECT_TRUE(
      failed(run({"emit", "width=256", "--program", "a.txt", "-o", "./a.txt"}), 1, "same file"));
  EXPECT_TRUE(failed(run({"tune", "a.txt", "-o", "./a.txt"}), 1, "same file"));
  write("empty", "");
  EXPECT_TRUE(
      succeeded(pack({"build", "a.txt", "--arch", "emulator", "--no-tuning", "-o", "empty"})));
}

TEST_F(PackCommand, AFailureLeavesTheFilesAsTheyWere) {
  write("old.pack", "tilecast-pack 1");
  write("bad.txt", "# A comment\nquantize width=wide\n");
  const auto build = [&](const char* source, const char* target, const char* output = "old.pack") {
    return pack({"build", source, "--arch", target, "-o", output});
  };
  EXPECT_TRUE(failed(build("bad.txt", "emulator"), 1, "bad.txt:2: width is 'wide'"));
  write("bad.txt", "program width=256 hash=" + std::string(32, 'a'));
  EXPECT_TRUE(
      failed(build("bad.txt", "emulator"), 1, "bad.txt:1: a pack needs the program's text"));
  EXPECT_TRUE(failed(build("none.txt", "emulator"), 1, "none.txt"));
  EXPECT_TRUE(failed(build("a.txt", "sm_75"), 1, "from sm_80 on"));
  EXPECT_TRUE(failed(build("a.txt", "sm_100f"), 1, "is a family"));
  EXPECT_TRUE(failed(build("a.txt", "emulator", "./a.txt"), 1, "./a.txt exists and is not a pack"));
  EXPECT_TRUE(failed(build("a.txt", "emulator", "none/a.pack"), 1, "cannot create a file in none"));
  EXPECT_TRUE(failed(pack({"build", "a.txt", "-o", "old.pack"}), 1, "--arch sm_90a"));
  EXPECT_TRUE(failed(pack({"build", "a.txt", "--arch", "emulator"}), 2, "--output is required"));
  EXPECT_TRUE(failed(pack({"build", "a.txt", "--arch=90", "-o", "old.pack", "--tuning=none.txt"}),
                     1, "cannot read the tuning file none.txt"));
  conditions.environment["TILECAST_NVRTC"] = "none.so";
  EXPECT_TRUE(failed(build("a.txt", "sm_90a"), 1, "TILECAST_NVRTC is 'none.so'"));
  EXPECT_EQ(read("old.pack"), "tilecast-pack 1");
  EXPECT_THAT(files(), ElementsAre("a.txt", "b.txt", "bad.txt", "old.pack"));
}

}  // namespace
}  // namespace tilecast::test
