// What the commands replace, whom their outputs are open to, and what they leave behind.
#include <sys/xattr.h>
#include <unistd.h>

#include "tests/cli/checkpoint.h"
#include "tests/cli/command.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;

std::string shard_with(const std::string& tensor) {
  return Checkpoint{{{tensor, random_entry(TILECAST_DTYPE_BF16, 3, 256)}}}.serialize();
}

class CliOutputs : public CommandTest {
 protected:
  CliOutputs() { write("in", shard_with("a")); }

  Outcome quantize(const std::string& from = "in", const std::string& to = "out",
                   const Conditions& conditions = {}) const {
    return run({"quantize", from, to, "--format", "fp8-row"}, conditions);
  }

  Outcome emit(const std::string& width, const std::string& to = "out") const {
    return run({"emit", "amax", "width=" + width, "-o", to});
  }
};

TEST_F(CliOutputs, AGlobOverShardsLosesNone) {
  write("second", shard_with("b"));
  EXPECT_TRUE(failed(quantize("in", "second"), 1, "did not quantize (for a model in shards"));
  EXPECT_TRUE(read("second") == shard_with("b"));
  write("cut", shard_with("a").substr(0, 200));
  EXPECT_TRUE(failed(quantize("in", "cut"), 1, "cannot be read"));

  ASSERT_TRUE(succeeded(quantize("second")));
  const std::string quantized = read("out");
  EXPECT_TRUE(failed(quantize(), 1, "made of other tensors"));
  EXPECT_TRUE(read("out") == quantized);
  EXPECT_TRUE(succeeded(run({"quantize", "second", "out", "--format", "fp8-group"})));
  EXPECT_EQ(Checkpoint::parse(read("out")).metadata.at("tilecast.format"), "fp8-group");
}

TEST_F(CliOutputs, AnOutputThatGainedATensorIsKept) {
  ASSERT_TRUE(succeeded(run({"quantize", "in", "out", "--format", "nvfp4"})));
  ASSERT_TRUE(succeeded(quantize()));
  Checkpoint joined = Checkpoint::parse(read("out"));
  joined.tensors.emplace("adapter", random_entry(TILECAST_DTYPE_BF16, 2, 16));
  write("out", joined.serialize());
  EXPECT_TRUE(failed(quantize(), 1, "made of other tensors"));
  EXPECT_TRUE(read("out") == joined.serialize());
}

TEST_F(CliOutputs, ALinkStaysAndItsTargetIsJudged) {
  fs::create_directory(folder / "disk");
  fs::create_symlink("disk/real", folder / "out");
  for (int time = 0; time < 2; ++time) ASSERT_TRUE(succeeded(quantize()));
  EXPECT_TRUE(fs::is_symlink(folder / "out"));
  EXPECT_EQ(Checkpoint::parse(read("disk/real")).tensors.size(), 2U);
  write("disk/real", shard_with("a"));
  EXPECT_TRUE(failed(quantize(), 1, "did not quantize"));
  fs::create_symlink("loop", folder / "loop");
  EXPECT_TRUE(failed(quantize("in", "loop"), 1, "symbolic links"));
}

TEST_F(CliOutputs, AFileThatAppearsMeanwhileIsKept) {
  write("in", many_tensors().serialize());
  for (const bool had_output : {true, false}) {
    if (had_output) {
      ASSERT_TRUE(succeeded(quantize()));
    }
    const Outcome outcome = quantize("in", "out", {.meanwhile = [&] { write("out", "mine"); }});
    EXPECT_TRUE(failed(outcome, 1, "out exists and is not a safetensors file"));
    EXPECT_EQ(read("out"), "mine");
    EXPECT_THAT(files(), ElementsAre("in", "out"));
    fs::remove(folder / "out");
  }
}

TEST_F(CliOutputs, EmitReplacesOnlyItsOwnUneditedOutput) {
  write("mine.cu", "// My kernel\n");
  EXPECT_TRUE(failed(emit("256", "mine.cu"), 1, "mine.cu exists"));
  EXPECT_EQ(read("mine.cu"), "// My kernel\n");
  const Outcome printed = emit("256", "/dev/stdout");
  EXPECT_THAT(printed.output, HasSubstr("__global__"));
  EXPECT_TRUE(succeeded(emit("256", "/dev/null")));
  write("out", printed.output);
  ASSERT_TRUE(succeeded(emit("256")));
  EXPECT_EQ(read("out"), printed.output);

  if (setxattr((folder / "in").c_str(), "user.test", "", 0, 0) != 0) {
    GTEST_SKIP() << "needs extended attributes";
  }
  ASSERT_TRUE(succeeded(emit("384")));
  const std::string edited = read("out") + "// Mine\n";
  write("out", edited);
  EXPECT_TRUE(failed(emit("256"), 1, "unchanged output"));
  EXPECT_EQ(read("out"), edited);
}

TEST_F(CliOutputs, AreNoMoreOpenThanTheirInputs) {
  write("public", "clear-amax\n");
  write("manifest", "quantize recipe=group width=256 rows=4\n");
  write("tuning", "tilecast-tuning 1\n");
  write("program", R"(!v = !tile.view<i32>
func.func @rows(%out: !v) attributes {tile.domain = #tile.domain<tile = [2, 64]>} {
  %row = tile.index rows : tensor<2x64xi32>
  tile.store %row, %out : tensor<2x64xi32> -> !v
  return
})");
  ASSERT_TRUE(succeeded(run({"pack", "build", "public", "--arch=emulator", "-o", "pack"})));
  const std::map<std::string, std::vector<std::string>> commands{
      {"in", {"quantize", "in", "out", "--format", "fp8-row"}},
      {"manifest", {"pack", "build", "public", "manifest", "--arch=emulator", "-o", "out"}},
      {"tuning", {"pack", "build", "public", "--tuning=tuning", "--arch=emulator", "-o", "out"}},
      {"pack", {"pack", "merge", "pack", "-o", "out"}},
      {"program", {"emit", "--program", "program", "width=96", "-o", "out"}}};
  set_mode("public", 0644);
  for (const auto& [input, command] : commands) {
    // Each replaces the one before.
    for (const auto& [given, made] : {std::pair(0777, 0644), {0640, 0640}, {0400, 0400}}) {
      set_mode(input, given);
      ASSERT_TRUE(succeeded(run(command))) << input;
      EXPECT_EQ(mode_of("out"), made) << input;
    }
    fs::remove(folder / "out");
  }
  ASSERT_TRUE(succeeded(run({"tune", "manifest", "--schedules=1", "-o", "new/results"})));
  EXPECT_EQ(mode_of("new"), 0700);
  EXPECT_EQ(mode_of("new/results"), 0600);
}

TEST_F(CliOutputs, AreNotOpenedToAnotherGroup) {
  set_mode("in", 0640);
  if (chown((folder / "in").c_str(), -1, getegid() + 1) != 0) GTEST_SKIP() << "needs root";
  ASSERT_TRUE(succeeded(quantize()));
  EXPECT_EQ(mode_of("out"), 0600);
}

TEST_F(CliOutputs, OnlyAbandonedWorkIsRemoved) {
  for (const std::string name : {".tilecast-1-0123abcd.partial", ".tilecast-mine.partial"}) {
    fs::create_directory(folder / name);
    write(name + "/output", "x");
  }
  fs::create_symlink(".tilecast-mine.partial", folder / ".tilecast-2-0123abcd.partial");
  ASSERT_TRUE(succeeded(quantize()));
  EXPECT_THAT(files(),
              ElementsAre(".tilecast-2-0123abcd.partial", ".tilecast-mine.partial", "in", "out"));
  EXPECT_EQ(read(".tilecast-mine.partial/output"), "x");
}

TEST_F(CliOutputs, TuningKeepsTheUsersComments) {
  const auto tune = [&] {
    return run({"tune", "quantize recipe=group width=256 rows=4", "--schedules=1", "-o", "out"});
  };
  write("out", "# Notes\n\n## Empty so far\n");
  EXPECT_TRUE(failed(tune(), 1, "must start with 'tilecast-tuning 1'"));
  EXPECT_EQ(read("out"), "# Notes\n\n## Empty so far\n");
  const std::string comments = "tilecast-tuning 1\n# ---\n# Mine\n# ---\n";
  write("out", comments);
  ASSERT_TRUE(succeeded(tune()));
  EXPECT_THAT(read("out"), testing::StartsWith(comments));
}

TEST_F(CliOutputs, TheCompilersFoldersMayHaveAnyNames) {
  for (const std::string name : {"-o", "@in", "a,b=%s c"}) {
    fs::create_directories(folder / name / ".tilecast-1-0123abcd.partial");
    const Conditions relative{.environment = {{"TILECAST_DEVICE", "emulator"},
                                              {"TMPDIR", name},
                                              {"TILECAST_CACHE_DIR", "-" + name}}};
    EXPECT_TRUE(succeeded(quantize("in", "out", relative))) << name;
    EXPECT_TRUE(fs::is_empty(folder / name)) << name;
  }
}

}  // namespace
}  // namespace tilecast::test
