// `tilecast quantize` on a model's folder.
#include <cmath>
#include <csignal>
#include <nlohmann/json.hpp>

#include "tests/cli/checkpoint.h"
#include "tests/cli/command.h"
#include "tests/reference/quantize.h"

namespace tilecast::test {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using reference::Matrix;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Tensors = std::map<std::string, Entry>;

const std::string index_name = "model.safetensors.index.json";

/// Its largest magnitude is `peak`, if that is over 64.
Entry weight(float peak = 1, int64_t rows = 3) {
  Matrix matrix = *random_entry(TILECAST_DTYPE_BF16, rows, 256).matrix();
  matrix.set(1, 1, peak);
  return Entry::of(matrix);
}

class CliModel : public CommandTest {
 protected:
  CliModel() { write_model({{{"a.weight", weight()}}}); }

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

  Outcome quantize(const std::string& format = "fp8-block", std::vector<std::string> options = {},
                   const Conditions& conditions = {}) const {
    options.insert(options.begin(), {"quantize", "in", "out", "--format", format});
    return run(options, conditions);
  }

  Tensors output(const std::string& shard = "model") const {
    return Checkpoint::parse(read("out/" + shard + ".safetensors")).tensors;
  }

  json settings() const { return json::parse(read("out/config.json")).at("quantization_config"); }

  std::set<std::string> written() const {
    std::set<std::string> names;
    for (const auto& entry : fs::recursive_directory_iterator(folder / "out")) {
      EXPECT_FALSE(entry.is_symlink()) << entry.path();
      names.insert(entry.path().lexically_relative(folder / "out"));
    }
    return names;
  }
};

TEST_F(CliModel, BlockFp8HasTheReferencesBytesAndAnIndex) {
  const Entry matrix = weight(1, 130);
  const Entry bias{"F32", {2}, "12345678"};
  write_model({{{"a.weight", matrix}}, {{"a.bias", bias}, {"embed_tokens.weight", weight()}}});
  const Outcome outcome = quantize();
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.errors, HasSubstr("partial block"));
  const auto expected =
      reference::quantize(*matrix.matrix(), {.recipe = TILECAST_RECIPE_BLOCK_128X128});
  EXPECT_TRUE(output("0") == (Tensors{{"a.weight", Entry::of(expected.data)},
                                      {"a.weight_scale_inv", Entry::of(expected.scale_inv)}}));
  EXPECT_TRUE(output("1") == (Tensors{{"a.bias", bias}, {"embed_tokens.weight", weight()}}));
  EXPECT_EQ(Checkpoint::parse(read("out/1.safetensors")).metadata.at("format"), "pt");
  EXPECT_EQ(json::parse(read("out/" + index_name)), json::parse(R"({
    "metadata": {"total_size": 34840},
    "weight_map": {"a.weight": "0.safetensors", "a.weight_scale_inv": "0.safetensors",
                   "a.bias": "1.safetensors", "embed_tokens.weight": "1.safetensors"}})"));
  EXPECT_EQ(settings(), json::parse(R"({
    "quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic",
    "weight_block_size": [128, 128], "modules_to_not_convert": ["embed_tokens", "lm_head"],
    "ignored_layers": ["embed_tokens", "lm_head"]})"));
}

TEST_F(CliModel, AStoredBlockRepeatsTheScales) {
  write_model({{{"a.weight", weight(100, 192)}}});
  EXPECT_THAT(quantize().errors, HasSubstr("use --stored-block 64"));
  const Tensors plain = output();
  fs::remove_all(folder / "out");
  const Outcome outcome = quantize("fp8-block", {"--stored-block", "64"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.errors, Not(HasSubstr("warning")));
  const Matrix scales = *plain.at("a.weight_scale_inv").matrix();
  Matrix expected = Matrix::zeros(TILECAST_DTYPE_FP32, 3, 4);
  for (int i = 0; i < 12; ++i) expected.codes[i] = scales.code(i / 4 / 2, i % 4 / 2);
  EXPECT_TRUE(output() == (Tensors{{"a.weight", plain.at("a.weight")},
                                   {"a.weight_scale_inv", Entry::of(expected)}}));
  EXPECT_EQ(settings().at("weight_block_size"), json({64, 64}));
  EXPECT_TRUE(failed(quantize("nvfp4", {"--stored-block", "64"}), 2, "applies only to"));
  EXPECT_TRUE(failed(quantize("fp8-block", {"--stored-block", "48"}), 2, "--stored-block"));
}

TEST_F(CliModel, WarningsAreRepeatedAfterALongList) {
  Tensors tensors{{"a.weight", weight(1, 192)}};
  write_model({tensors});
  EXPECT_THAT(quantize().errors, Not(HasSubstr("again")));
  fs::remove_all(folder / "out");
  for (int i = 0; i < 30; ++i) tensors[std::to_string(i)] = {"U8", {1}, "x"};
  write_model({tensors});
  EXPECT_THAT(quantize().errors, HasSubstr("warning, again: some matrices end in a partial block"));
}

TEST_F(CliModel, SkipTakesTheNamesOfModules) {
  Tensors source;
  for (const std::string module : {"l.1.up", "l.10.up", "l.10.down", "l.10.down2", "l[2].up"})
    source[module + ".weight"] = weight();
  write_model({source});
  const Outcome outcome =
      quantize("fp8-block", {"--skip", "l.1", "--skip", "*.down", "--skip", "l[2]"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.errors, Not(HasSubstr("warning")));
  EXPECT_EQ(settings().at("ignored_layers"), json({"l.1.up", "l.10.down", "l[2].up", "lm_head"}));
}

TEST_F(CliModel, RowsAreQuantizedByTheScalesThatAreStored) {
  Tensors source;
  Tensors expected;
  // The FP16 rows are too long for one strip of a kernel.
  for (const auto& [dtype, width] :
       {std::pair(TILECAST_DTYPE_BF16, 250), std::pair(TILECAST_DTYPE_FP16, 40000),
        std::pair(TILECAST_DTYPE_FP32, 1)}) {
    Matrix matrix = *random_entry(dtype, 5, width).matrix();
    Matrix codes = Matrix::zeros(TILECAST_DTYPE_E4M3, 5, width);
    Matrix scales = Matrix::zeros(dtype, 5, 1);
    for (int row = 0; row < 5; ++row) {
      float amax = 0;
      for (int i = 0; i < width; ++i) {
        // From a row of zeros, through scales that FP16 cannot hold, to ordinary ones.
        matrix.set(row, i, matrix.value(row, i) * std::pow(row / 4.3F, 12.0F));
        amax = std::max(amax, std::abs(matrix.value(row, i)));
      }
      scales.set(row, 0,
                 std::max(amax / 448, dtype == TILECAST_DTYPE_FP16 ? 0x1p-24F : 1e-10F / 448));
      for (int i = 0; i < width; ++i)
        codes.set(row, i, matrix.value(row, i) / scales.value(row, 0));
    }
    const std::string name = std::to_string(width) + ".weight";
    source[name] = Entry::of(matrix);
    expected[name] = Entry::of(codes);
    expected[name + "_scale"] = Entry::of(scales);
  }
  write_model({source});
  ASSERT_TRUE(succeeded(quantize("fp8-row")));
  ASSERT_EQ(output().size(), expected.size());
  for (const auto& [name, entry] : output()) EXPECT_TRUE(entry == expected.at(name)) << name;
  EXPECT_EQ(settings(), json::parse(R"({
    "quant_method": "compressed-tensors", "quantization_status": "compressed",
    "format": "float-quantized", "ignore": ["lm_head"],
    "config_groups": {"group_0": {"targets": ["Linear"], "format": "float-quantized",
      "weights": {"num_bits": 8, "type": "float", "symmetric": true, "strategy": "channel",
                  "dynamic": false},
      "input_activations": {"num_bits": 8, "type": "float", "symmetric": true, "strategy": "token",
                            "dynamic": true}}}})"));
}

TEST_F(CliModel, Nvfp4SharesGlobalScalesAcrossShards) {
  struct Case {
    std::string module;
    float peak, shared_amax;
  };
  const std::vector<Case> cases{{"0.q_proj", 100, 300},
                                {"0.k_proj", 300, 300},
                                {"0.v_proj", 200, 300},
                                {"0.o_proj", 70, 70},
                                {"1.q_proj", 80, 80},
                                {"0.experts.0.gate_proj", 90, 96},
                                {"0.experts.0.up_proj", 96, 96},
                                {"0.experts.1.w1", 72, 72},
                                {"0.experts.1.w3", 66, 72},
                                {"0.experts.1.w2", 500, 500}};
  std::vector<Tensors> shards(2);
  for (size_t i = 0; i < cases.size(); ++i)
    shards[i % 2][cases[i].module + ".weight"] = weight(cases[i].peak);
  shards[0]["zeros.weight"] = Entry::of(Matrix::zeros(TILECAST_DTYPE_BF16, 3, 256));
  shards[0]["narrow.weight"] = random_entry(TILECAST_DTYPE_BF16, 2, 24);
  write_model(shards);
  const Outcome outcome = quantize("nvfp4");
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.errors, HasSubstr("wrong weights for the experts"));

  const auto scalar = [](float value) {
    return Entry{"F32", {1}, Entry::of(Matrix::scalar(value)).bytes};
  };
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto& [module, peak, amax] = cases[i];
    SCOPED_TRACE(module);
    const auto expected = reference::quantize(
        *weight(peak).matrix(),
        {.recipe = TILECAST_RECIPE_NVFP4, .dtype = TILECAST_DTYPE_E2M1, .global_amax = amax});
    const Tensors tensors = output(std::to_string(i % 2));
    EXPECT_TRUE(tensors.at(module + ".weight_packed") ==
                (Entry{"U8", {3, 128}, Entry::of(expected.data).bytes}));
    EXPECT_TRUE(tensors.at(module + ".weight_scale") == Entry::of(expected.scale_inv));
    EXPECT_TRUE(tensors.at(module + ".weight_global_scale") == scalar(2688 / amax));
    EXPECT_FALSE(tensors.contains(module + ".weight"));
  }
  EXPECT_TRUE(output("0").at("zeros.weight_global_scale") == scalar(1));
  EXPECT_EQ(settings(), json::parse(R"({
    "quant_method": "compressed-tensors", "quantization_status": "compressed",
    "format": "nvfp4-pack-quantized", "ignore": ["lm_head", "narrow"],
    "config_groups": {"group_0": {"targets": ["Linear"], "format": "nvfp4-pack-quantized",
      "weights": {"num_bits": 4, "type": "float", "symmetric": true, "strategy": "tensor_group",
                  "group_size": 16, "dynamic": false},
      "input_activations": null}}})"));
}

TEST_F(CliModel, ListsEveryModuleThatItKeeps) {
  std::set<std::string> kept{"0.k_proj",
                             "0.q_proj",
                             "0.mlp.gate",
                             "0.router.layer",
                             "0.shared_expert_gate",
                             "1.experts.0.w1",
                             "1.experts.1.w2",
                             "embed_tokens",
                             "lm_head",
                             "visual.fc1",
                             "wte"};
  Tensors source{{"2.experts.down_proj", {"BF16", {1, 1, 1}, "ab"}}, {"0.A_log", weight()}};
  for (const std::string& module : kept) source[module + ".weight"] = weight();
  const Tensors copies = source;
  for (const std::string module : {"0.mlp.gate_proj", "0.o_proj", "0.shared_experts.w1"})
    source[module + ".weight"] = weight();
  write_model({source});
  const Outcome outcome = quantize("fp8-block", {"--skip", "0.k_proj.*", "--skip", "*.1.w2.*"});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_THAT(outcome.errors, HasSubstr("stacked in one tensor, such as '2.experts.down_proj'"));
  for (const auto& [name, entry] : source)
    EXPECT_EQ(output().at(name) == entry, copies.contains(name)) << name;
  kept.insert({"1.experts", "2.experts"});
  EXPECT_EQ(settings().at("ignored_layers"), json(kept));
  kept.erase("0.mlp.gate");
  kept.insert("0.mlp.gate$");
  EXPECT_EQ(settings().at("modules_to_not_convert"), json(kept));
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

TEST_F(CliModel, KeepsTheTextOfTheConfig) {
  const std::string members = "{\r\n \"z\": [-Infinity, NaN, 1e-05],\r\n \"a\": {}";
  write("in/config.json", "\xEF\xBB\xBF" + members + "\r\n}\r\n\r\n");
  ASSERT_TRUE(succeeded(quantize()));
  EXPECT_THAT(read("out/config.json"),
              testing::StartsWith(members + ",\n  \"quantization_config\": {"));
  for (const char* config : {"{ }", R"({"quantization_config": null})"}) {
    fs::remove_all(folder / "out");
    write("in/config.json", config);
    ASSERT_TRUE(succeeded(quantize()));
    EXPECT_EQ(settings().at("quant_method"), "fp8");
  }
}

TEST_F(CliModel, RefusesWhatIsDamagedOrQuantized) {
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
      {"1.safetensors", shard({{"b.qweight", weight()}}), "already quantized"},
      {"1.safetensors", shard({{"b.weight", weight()}, {"a.weight_scale_inv", weight()}}),
       "already has that name"},
      {"1.safetensors", "version https://git-lfs", "Git LFS pointer"},
      {"config.json", R"({"quantization_config": {}})", "already quantized"},
      {"config.json", R"({"text_config": {"quantization_config": {}}})", "already quantized"},
      {"config.json", R"({"model_type": "gpt2"})", "Conv1D"},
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
  EXPECT_TRUE(failed(quantize("mxfp4"), 1, "use fp8-block, fp8-row or nvfp4"));
  EXPECT_TRUE(failed(quantize("nvfp4", {"--skip", "*"}), 1, "no Linear weight"));
  fs::create_symlink("absent", folder / "in/tokenizer.json");
  EXPECT_TRUE(failed(quantize(), 1, "tokenizer.json: No such file"));
  fs::remove(folder / "in/model.safetensors");
  EXPECT_TRUE(failed(quantize(), 1, "has neither"));
  fs::remove(folder / "in/config.json");
  EXPECT_TRUE(failed(quantize(), 1, "has no config.json"));
  EXPECT_THAT(files(), ElementsAre("in", "outside.safetensors"));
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
  write("in/tokenizer.json", "{}");
  EXPECT_TRUE(failed(quantize("fp8-block", {}, {.file_size_limit = 500'000}), 1, "File too large"));
  EXPECT_EQ(quantize("fp8-block", {}, {.signal = SIGINT}).status, -SIGINT);
  EXPECT_THAT(files(), ElementsAre("in"));
  EXPECT_EQ(quantize("fp8-block", {}, {.signal = SIGKILL}).status, -SIGKILL);
  EXPECT_THAT(files(), ElementsAre(testing::StartsWith(".tilecast-"), "in"));

  fs::create_directory(folder / "out");
  EXPECT_EQ(quantize("fp8-block", {}, {.signal = SIGKILL}).status, -SIGKILL);
  EXPECT_THAT(written(), testing::Each(testing::StartsWith(".tilecast-")));
  EXPECT_TRUE(succeeded(quantize()));
  EXPECT_THAT(files(), ElementsAre("in", "out"));
  EXPECT_THAT(written(), testing::Each(Not(testing::StartsWith(".tilecast-"))));
}

TEST_F(CliModel, WhatAppearsMeanwhileIsKept) {
  write_model({{{"a.weight", weight()}}, many_tensors().tensors});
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
  write_model({{{"a.weight", weight()}}, many_tensors().tensors});
  const auto another_run = [&] {
    EXPECT_EQ(fs::status(folder / *files().begin()).permissions(), fs::perms::owner_all);
    EXPECT_TRUE(succeeded(run({"quantize", "in", "other", "--format", "fp8-block"})));
  };
  EXPECT_TRUE(succeeded(quantize("fp8-block", {}, {.meanwhile = another_run})));
  EXPECT_THAT(files(), ElementsAre("in", "other", "out"));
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

TEST_F(CliModel, JsonOverTheLimitsIsRefusedInLittleMemory) {
  const Conditions capped{.environment = {{"TILECAST_DEVICE", "emulator"}},
                          .memory_limit = 160 << 20};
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
