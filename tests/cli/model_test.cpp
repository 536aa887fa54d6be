// `tilecast quantize` on a model's folder, with a shell script in place of Python.
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>

#include "tests/cli/checkpoint.h"
#include "tests/cli/command.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Tensors = std::map<std::string, Entry>;

const std::string index_name = "model.safetensors.index.json";

Entry weight() { return random_entry(TILECAST_DTYPE_BF16, 3, 256); }

/// Leaves its arguments in $HERE/arguments, and the last two in $source and $staging.
constexpr const char* script_start = R"sh(#!/bin/sh
HERE=${0%/*}
printf '%s\0' "$@" >"$HERE/arguments"
for word; do source=$staging; staging=$word; done
send() { printf '%s\n' "$@"; }
start() { send '{"event":"started"}' '{"event":"planned","device":"a stand-in"}'; }
fill() {
  for file in "$staging"/*; do
    case $file in *.safetensors | *.index.json | */config.json)
      cat -- "$source/${file##*/}" >>"$file" || exit 1
    esac
  done
}
)sh";

/// More lines than a pipe holds, so that the command waits for their reader.
constexpr const char* long_script = R"sh(start; fill
yes '{"event":"tensor","name":"a.weight","quantized":true,"outcome":"error 1%"}' | head -n 6000)sh";

class CliModel : public CommandTest {
 protected:
  CliModel() {
    write_model({{{"a.weight", weight()}}});
    fs::create_directory(folder / "bin");
    write_python("start; fill");
  }

  void write_python(const std::string& commands) const {
    write("bin/python3", script_start + commands + "\n");
    set_mode("bin/python3", 0755);
  }

  /// Replaces the model in "in". Several shards are "0.safetensors" and so on, with an index.
  void write_model(const std::vector<Tensors>& shards) const {
    fs::remove_all(folder / "in");
    fs::create_directory(folder / "in");
    write("in/config.json", R"({"model_type": "llama"})");
    json files;
    for (size_t i = 0; i < shards.size(); ++i) {
      const std::string name = (shards.size() == 1 ? "model" : std::to_string(i)) + ".safetensors";
      write("in/" + name, Checkpoint{shards[i]}.serialize());
      for (const auto& [tensor, entry] : shards[i]) files[tensor] = name;
    }
    if (shards.size() > 1) write("in/" + index_name, json{{"weight_map", files}}.dump());
  }

  Outcome run(std::vector<std::string> arguments, Conditions conditions = {}) const {
    conditions.environment.try_emplace("TILECAST_PYTHON", folder / "bin/python3");
    return CommandTest::run(std::move(arguments), conditions);
  }

  Outcome quantize(const std::string& format = "fp8-block", std::vector<std::string> options = {},
                   const Conditions& conditions = {}) const {
    options.insert(options.begin(), {"quantize", "in", "out", "--format", format});
    return run(options, conditions);
  }

  std::vector<std::string> python_arguments() const {
    std::vector<std::string> words;
    std::istringstream text(read("bin/arguments"));
    for (std::string word; std::getline(text, word, '\0');) words.push_back(word);
    return words;
  }

  std::set<std::string> written() const {
    std::set<std::string> names;
    for (const auto& entry : fs::recursive_directory_iterator(folder / "out")) {
      EXPECT_FALSE(entry.is_symlink()) << entry.path();
      names.insert(entry.path().lexically_relative(folder / "out"));
    }
    return names;
  }
};

TEST_F(CliModel, TheOptionsReachPythonAsText) {
  const auto staging = HasSubstr(".tilecast-");
  ASSERT_TRUE(succeeded(quantize("MXFP4", {"--floor-scales", "--stochastic"})));
  EXPECT_THAT(python_arguments(),
              ElementsAre("-P", "-m", "tilecast.torch._models.command", "--format=mxfp4",
                          "--engine=transformers", "--floor-scales", "--stochastic",
                          "--shard=model.safetensors", "--", "in", staging));

  fs::remove_all(folder / "out");
  ASSERT_TRUE(succeeded(quantize("int4", {"--group-size", "row", "--zero-point"})));
  EXPECT_THAT(python_arguments(),
              testing::IsSupersetOf({"--format=int4", "--group-size=0", "--zero-point"}));

  write_model({{{"a.weight", weight()}}, {{"b.weight", weight()}}});
  const std::string odd = "-a 'b\" $(c); *\n\xFF";
  fs::rename(folder / "in", folder / odd);
  ASSERT_TRUE(succeeded(
      run({"quantize", "--format", "fp8-block", "--engine", "vLLM", "--stored-block", "64",
           "--trust-remote-code", "--skip=" + odd, "--skip", "*", "--", odd, "other"})));
  EXPECT_THAT(python_arguments(),
              ElementsAre("-P", "-m", "tilecast.torch._models.command", "--format=fp8-block",
                          "--engine=vllm", "--stored-block=64", "--skip=" + odd, "--skip=*",
                          "--trust-remote-code", "--index", "--shard=0.safetensors",
                          "--shard=1.safetensors", "--", odd, staging));
}

TEST_F(CliModel, PassesTheCalibrationText) {
  EXPECT_TRUE(failed(quantize("nvfp4", {"--calibration", "a b"}), 1, "no file a b"));
  EXPECT_TRUE(failed(quantize("fp8-row", {"--calibration", "/dev/null"}), 1, "for 4-bit formats"));
  ASSERT_TRUE(
      succeeded(quantize("nvfp4", {"--calibration", "/dev/null", "--calibration-tokens", "9"})));
  EXPECT_THAT(python_arguments(),
              testing::IsSupersetOf({"--calibration=/dev/null", "--calibration-tokens=9"}));
}

TEST_F(CliModel, OptionsThatDoNotApplyAreRefused) {
  EXPECT_TRUE(failed(quantize("nvfp4", {"--calibration", ""}), 2, "names no file"));
  EXPECT_TRUE(failed(quantize("nvfp4", {"--calibration-tokens=9"}), 2, "requires --calibration"));
  EXPECT_TRUE(
      failed(quantize("nvfp4", {"--calibration=a", "--calibration-tokens=5000000"}), 2, "4194304"));
  EXPECT_TRUE(failed(quantize("nvfp4", {"--stored-block", "64"}), 2, "applies only to"));
  EXPECT_TRUE(failed(quantize("fp8-block", {"--stored-block", "48"}), 2, "--stored-block"));
  EXPECT_TRUE(failed(quantize("fp8-block", {"--engine", "other"}), 2, "--engine"));
  EXPECT_TRUE(failed(quantize("mxfp8"), 1, "use one of fp8-block, fp8-row, nvfp4, mxfp4"));
  for (const char* option :
       {"--engine=vllm", "--trust-remote-code", "--stored-block=64", "--calibration=a"}) {
    EXPECT_TRUE(
        failed(run({"quantize", "in/model.safetensors", "out", "--format=fp8-block", option}), 2,
               "applies only to a model's folder"));
  }
}

TEST_F(CliModel, PrintsWhatPythonReports) {
  write_model({{{"a.weight", weight()}}, {{"head\x1B", {"U8", {1}, "x"}}}});
  const std::string long_text(5000, 'w');
  write_python(R"(echo hello; start
send '{"event":"status","text":"Planning"}' '{"event":"read","bytes":1536}'
send '{"event":"note","text":"\"caf\u00e9\"\n\u001b[2J\u009b"}'
send '{"event":"warning","text":")" +
               long_text + R"("}'
send '{"event":"tensor","name":"a.weight","quantized":true,"outcome":"error 2.65%"}'
send '{"event":"tensor","name":"head\u001b","quantized":false,"outcome":"copied: a head"}'
for file in "$staging"/*; do printf 12345 >>"$file"; done)");
  const Outcome outcome = quantize();
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(outcome.output,
            "Quantizing in to fp8-block on a stand-in\n"
            "[1/2] a.weight    BF16 [3, 256]  error 2.65%\n"
            "[2/2] head\\u001b  U8 [1]         copied: a head\n"
            "Wrote out: 1 quantized, 1 copied, 10 bytes from 1.7 kB\n");
  EXPECT_EQ(outcome.errors,
            "tilecast: note: Python printed: hello\n"
            "tilecast: note: \"caf\xC3\xA9\" \\u001b[2J\\u009b\n"
            "tilecast: warning: " +
                long_text + "\n");
  for (const std::string& name : written()) EXPECT_EQ(read("out/" + name), "12345") << name;
}

TEST_F(CliModel, WarningsAreRepeatedAfterALongList) {
  write_python(R"(start; fill; send '{"event":"warning","text":"take care"}')");
  EXPECT_THAT(quantize().errors, Not(HasSubstr("again")));
  fs::remove_all(folder / "out");
  write_model({many_tensors().tensors});
  EXPECT_THAT(quantize().errors, HasSubstr("warning, again: take care"));
}

TEST_F(CliModel, TheInterpreterIsOnThePathUnlessItIsNamed) {
  const std::string path = (folder / "bin:").native() + std::getenv("PATH");
  EXPECT_TRUE(
      succeeded(quantize("nvfp4", {}, {.environment = {{"TILECAST_PYTHON", ""}, {"PATH", path}}})));
}

TEST_F(CliModel, AMissingPackageIsExplained) {
  const auto expect_advice = [&](const Outcome& outcome, const std::string& cause) {
    EXPECT_TRUE(failed(outcome, 1, cause));
    EXPECT_THAT(outcome.errors, HasSubstr("pip install 'tilecast[transformers]'"));
    EXPECT_THAT(outcome.errors, HasSubstr("TILECAST_PYTHON names the interpreter"));
    EXPECT_THAT(files(), ElementsAre("bin", "in"));
  };
  expect_advice(quantize("nvfp4", {}, {.environment = {{"TILECAST_PYTHON", "bin/absent"}}}),
                "cannot start bin/absent: No such file");
  for (const auto& [script, cause] : std::map<std::string, std::string>{
           {"echo No module named tilecast >&2; exit 1", "No module named tilecast"},
           {R"(send '{"event":"error","text":"no accelerate"}'; exit 1)", "no accelerate"},
           {"fill", "exited before it began"}}) {
    write_python(script);
    expect_advice(quantize(), cause);
  }
}

TEST_F(CliModel, AFailureOfPythonLeavesNoModel) {
  for (const auto& [script, cause] : std::map<std::string, std::string>{
           {R"(fill; printf '{"event":"error","text":"no {room}"}'; exit 1)", "error: no {room}\n"},
           {"fill; exit 3", "exited with status 3"},
           {"fill; kill -KILL $$", "died of signal 9"},
           {"true", "nothing was written to out/model.safetensors"},
           {R"(send '{"event":"new"}'; exec sleep 1000)", "cannot understand"},
           {R"(send '{"event":"read"}')", "cannot understand"},
           {R"(send '{"event":"tensor","name":"z","quantized":true,"outcome":""}')",
            "cannot understand"}}) {
    write_python("start; " + script);
    const Outcome outcome = quantize();
    EXPECT_TRUE(failed(outcome, 1, cause));
    EXPECT_THAT(outcome.errors, Not(HasSubstr("pip install")));
    EXPECT_THAT(files(), ElementsAre("bin", "in"));
  }
}

TEST_F(CliModel, PythonInheritsNoFileButStandardError) {
  const int inherited = open((folder / "in/config.json").c_str(), O_RDONLY);
  write_python("start; fill; ls -l /proc/$$/fd/ >&2");
  const Outcome outcome = quantize();
  close(inherited);
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.errors, HasSubstr(" 0 -> /dev/null"));
  EXPECT_THAT(outcome.errors, Not(HasSubstr("config.json")));
  EXPECT_THAT(outcome.errors, Not(HasSubstr(".tilecast-")));
}

TEST_F(CliModel, PythonDiesWithTheCommand) {
  ASSERT_EQ(mkfifo((folder / "bin/alive").c_str(), 0600), 0);
  write_python(R"(exec 3>"$HERE/alive"; start; exec sleep 1000)");
  for (const int signal : {SIGINT, SIGTERM, SIGKILL}) {
    const int alive = open((folder / "bin/alive").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    EXPECT_EQ(quantize("fp8-block", {}, {.signal = signal}).status, -signal);
    pollfd hang_up{alive, POLLIN, 0};
    EXPECT_EQ(poll(&hang_up, 1, 60'000), 1) << signal;
    close(alive);
  }
}

TEST_F(CliModel, CopiesTheFilesOfASnapshotButNoOtherWeights) {
  fs::create_directories(folder / "in/onnx");
  fs::create_directories(folder / "in/additional_chat_templates");
  for (const std::string name :
       {"tokenizer.json", "pytorch_model.bin", "consolidated.safetensors", ".gitattributes",
        "onnx/model.onnx", "additional_chat_templates/a.jinja"}) {
    write("in/" + name, name);
  }
  write("in/empty.py", "");
  for (const std::string name : {"config.json", "model.safetensors", "tokenizer.json"}) {
    fs::rename(folder / "in" / name, folder / name);
    fs::create_symlink("../" + name, folder / "in" / name);
  }
  for (const bool existing : {false, true}) {
    if (existing) fs::create_directory(folder / "out");
    const Outcome outcome = run({"quantize", "in/", "out/", "--format", "fp8-block"});
    ASSERT_TRUE(succeeded(outcome));
    EXPECT_THAT(outcome.errors,
                HasSubstr("left out: consolidated.safetensors, onnx, pytorch_model.bin"));
    EXPECT_THAT(written(),
                ElementsAre("additional_chat_templates", "additional_chat_templates/a.jinja",
                            "config.json", "empty.py", "model.safetensors", "tokenizer.json"));
    EXPECT_EQ(read("out/tokenizer.json"), "tokenizer.json");
    fs::remove_all(folder / "out");
  }
}

TEST_F(CliModel, LeavesItToPythonToJudgeASoundModel) {
  write_model({{{"a.weight", {"F8_E4M3", {1, 1}, "x"}}}});
  write("in/config.json",
        "\xEF\xBB\xBF{\r\n \"z\": [-Infinity, NaN],\r\n \"quantization_config\": {}}\r\n");
  EXPECT_TRUE(succeeded(quantize()));
}

TEST_F(CliModel, RefusesWhatIsDamaged) {
  const auto index = [](const std::string& file) {
    return json{{"weight_map", {{"a.weight", file}}}}.dump();
  };
  const auto shard = [](const Tensors& tensors) { return Checkpoint{tensors}.serialize(); };
  write("outside.safetensors", shard({{"a.weight", weight()}}));
  const std::vector<std::array<std::string, 3>> cases{
      {index_name, index("../outside.safetensors"), "in the model's own folder"},
      {index_name, index(folder / "outside.safetensors"), "in the model's own folder"},
      {index_name, index("config.json"), "in the model's own folder"},
      {index_name, index("2.safetensors"), "2.safetensors: No such file"},
      {index_name, index("1.safetensors"), "1.safetensors, which does not have it"},
      {index_name, R"({"weight_map": {"a.weight": 1}})", "is not a string"},
      {index_name, "{}", "no weight_map"},
      {"1.safetensors", shard({{"a.weight", weight()}}), "is in both"},
      {"1.safetensors", "version https://git-lfs", "Git LFS pointer"},
      {"config.json", R"({"a": 1,})", "config.json is not valid JSON"},
      {"config.json", std::string("{\0}\0", 4), "not saved as UTF-8"},
      {"config.json", std::string(100'000, '[') + std::string(100'000, ']'),
       "not hold a JSON object"},
  };
  for (const auto& [name, text, cause] : cases) {
    write_model({{{"a.weight", weight()}}, {{"b.weight", weight()}}});
    write("in/" + name, text);
    EXPECT_TRUE(failed(quantize(), 1, cause));
  }
  write_model({{{"a.weight", weight()}}});
  fs::create_symlink("absent", folder / "in/tokenizer.json");
  EXPECT_TRUE(failed(quantize(), 1, "tokenizer.json: No such file"));
  fs::remove(folder / "in/model.safetensors");
  EXPECT_TRUE(failed(quantize(), 1, "has neither"));
  fs::remove(folder / "in/config.json");
  EXPECT_TRUE(failed(quantize(), 1, "has no config.json"));
  EXPECT_THAT(files(), ElementsAre("bin", "in", "outside.safetensors"));
  EXPECT_THAT(python_arguments(), testing::IsEmpty());
}

TEST_F(CliModel, AnOutputThatExistsLosesNothing) {
  write("out", "old");
  EXPECT_TRUE(failed(quantize(), 1, "is not a folder"));
  EXPECT_EQ(read("out"), "old");
  fs::remove(folder / "out");
  fs::create_directory(folder / "out");
  write("out/.notes", "old");
  EXPECT_TRUE(failed(quantize(), 1, "already holds '.notes'"));
  EXPECT_THAT(written(), ElementsAre(".notes"));
  EXPECT_TRUE(failed(run({"quantize", "in", "in", "--format", "nvfp4"}), 1, "already holds"));
}

TEST_F(CliModel, AnInterruptedRunLeavesNoModel) {
  write_model({{{"a.weight", weight()}}, many_tensors().tensors});
  write_python(long_script);
  write("in/tokenizer.json", "{}");
  EXPECT_TRUE(failed(quantize("fp8-block", {}, {.file_size_limit = 500'000}), 1, "File too large"));
  EXPECT_EQ(quantize("fp8-block", {}, {.signal = SIGINT}).status, -SIGINT);
  EXPECT_THAT(files(), ElementsAre("bin", "in"));
  EXPECT_EQ(quantize("fp8-block", {}, {.signal = SIGKILL}).status, -SIGKILL);
  EXPECT_THAT(files(), ElementsAre(testing::StartsWith(".tilecast-"), "bin", "in"));

  fs::create_directory(folder / "out");
  EXPECT_EQ(quantize("fp8-block", {}, {.signal = SIGKILL}).status, -SIGKILL);
  EXPECT_THAT(written(), testing::Each(testing::StartsWith(".tilecast-")));
  EXPECT_TRUE(succeeded(quantize()));
  EXPECT_THAT(files(), ElementsAre("bin", "in", "out"));
  EXPECT_THAT(written(), testing::Each(Not(testing::StartsWith(".tilecast-"))));
}

TEST_F(CliModel, WhatAppearsMeanwhileIsKept) {
  write_model({{{"a.weight", weight()}}, {{"b.weight", weight()}}});
  write_python(long_script);
  const auto add_notes = [&] {
    fs::create_directory(folder / "out");
    write("out/config.json", "mine");
  };
  for (const char* cause : {"has appeared meanwhile", "already holds 'config.json'"}) {
    EXPECT_TRUE(failed(quantize("fp8-block", {}, {.meanwhile = add_notes}), 1, cause));
    EXPECT_THAT(written(), ElementsAre("config.json"));
    EXPECT_EQ(read("out/config.json"), "mine");
    fs::remove(folder / "out/config.json");
  }
}

TEST_F(CliModel, ARunLeavesTheWorkOfALiveOneAlone) {
  write_model({{{"a.weight", weight()}}, {{"b.weight", weight()}}});
  write_python(long_script);
  const auto another_run = [&] {
    EXPECT_EQ(fs::status(folder / *files().begin()).permissions(), fs::perms::owner_all);
    EXPECT_TRUE(succeeded(run({"quantize", "in", "other", "--format", "fp8-block"})));
  };
  EXPECT_TRUE(succeeded(quantize("fp8-block", {}, {.meanwhile = another_run})));
  EXPECT_THAT(files(), ElementsAre("bin", "in", "other", "out"));
  EXPECT_THAT(written(), ElementsAre("0.safetensors", "1.safetensors", "config.json", index_name));
}

TEST_F(CliModel, EachFileAndFolderIsAsPrivateAsItsSource) {
  write_model({{{"a.weight", weight()}}, {{"b.weight", weight()}}});
  fs::create_directory(folder / "in/additional_chat_templates");
  write("in/additional_chat_templates/a.jinja", "a");
  const std::map<std::string, int> modes{{".", 0750},
                                         {"0.safetensors", 0600},
                                         {"1.safetensors", 0444},
                                         {"config.json", 0640},
                                         {index_name, 0400},
                                         {"additional_chat_templates", 0700},
                                         {"additional_chat_templates/a.jinja", 0644}};
  for (const auto& [name, mode] : modes) set_mode("in/" + name, mode);
  ASSERT_TRUE(succeeded(quantize()));
  for (const auto& [name, mode] : modes) EXPECT_EQ(mode_of("out/" + name), mode) << name;

  // A folder that exists keeps its mode, so the files must hide themselves.
  fs::remove_all(folder / "out");
  fs::create_directory(folder / "out");
  set_mode("out", 0755);
  ASSERT_TRUE(succeeded(quantize()));
  EXPECT_EQ(mode_of("out"), 0755);
  EXPECT_EQ(mode_of("out/1.safetensors"), 0440);
}

TEST_F(CliModel, TheUmaskNarrowsTheFiles) {
  set_mode("in/model.safetensors", 0777);
  ASSERT_TRUE(succeeded(quantize()));
  EXPECT_EQ(mode_of("out/model.safetensors"), 0644);
}

TEST_F(CliModel, JsonOverTheLimitsIsRefusedInLittleMemory) {
  const Conditions capped{.memory_limit = 160 << 20};
  std::string objects;
  for (int i = 0; i < 2'000'000; ++i) objects += "{},";
  for (const std::string& name : {std::string("config.json"), index_name}) {
    write_model({{{"a.weight", weight()}}, {{"b.weight", weight()}}});
    write("in/" + name, R"({"a":)" + std::string(10 << 20, '[') + std::string(10 << 20, ']') + '}');
    EXPECT_TRUE(failed(quantize("fp8-block", {}, capped), 1, name + " is nested more than 64"));
    write("in/" + name, R"({"a":[)" + objects + "{}]}");
    EXPECT_TRUE(failed(quantize("fp8-block", {}, capped), 1, "limit of 2000000 JSON values"));
  }
}

}  // namespace
}  // namespace tilecast::test
