#include "tools/cli/checkpoint/model_folder.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "tools/cli/checkpoint/json_limits.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr uint64_t max_json_bytes = 100'000'000;
// Python reads the last of a repeated key too.
constexpr JsonLimits model_json_limits{.depth = 64, .refuses_repeated_keys = false};
constexpr const char* single_shard_name = "model.safetensors";
constexpr const char* chat_templates_name = "additional_chat_templates";

constexpr std::array weight_endings{
    ".safetensors", ".bin",  ".pt",        ".pth", ".ckpt", ".h5",         ".gguf",
    ".msgpack",     ".onnx", ".onnx_data", ".ot",  ".nemo", ".index.json", "hf_quant_config.json"};

std::string read_json_text(const fs::path& path) {
  const InputFile file(path);
  if (file.size() > max_json_bytes) {
    fail("{} has {} bytes, over the limit of {}", file.name(), file.size(), max_json_bytes);
  }
  std::string text = file.read_text(0, file.size());
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

json parse_object(const std::string& text, const fs::path& path) {
  // The parser would take a zero byte for the end.
  if (text.find('\0') != std::string::npos) {
    fail("{} holds zero bytes; it is damaged, or not saved as UTF-8", path.native());
  }
  return parse_object_within(model_json_limits, text, path);
}

/// Python writes these two words into configs, as in Mamba's time_step_limit.
std::string with_finite_numbers(std::string text) {
  for (const std::string_view word : {"Infinity", "NaN"}) {
    for (size_t at = 0; (at = text.find(word, at)) != std::string::npos;) {
      text.replace(at, word.size(), word.size(), '1');
    }
  }
  return text;
}

void check_config(const fs::path& folder) {
  const fs::path path = folder / config_name;
  if (!exists(symlink_status(path))) {
    fail(
        "{} has no {}; give the folder of a Hugging Face model (in the hub's cache, one under "
        "'snapshots'), or one .safetensors file",
        folder.native(), config_name);
  }
  parse_object(with_finite_numbers(read_json_text(path)), path);
}

/// The file of each tensor.
std::map<std::string, std::string> read_index(const fs::path& path) {
  const json index = parse_object(read_json_text(path), path);
  if (!index.contains("weight_map") || !index["weight_map"].is_object() ||
      index["weight_map"].empty()) {
    fail("{} has no weight_map that names the file of each tensor", path.native());
  }
  std::map<std::string, std::string> files;
  for (const auto& item : index["weight_map"].items()) {
    if (!item.value().is_string()) {
      fail("{}: the file of '{}' is not a string", path.native(), printable(item.key()));
    }
    const std::string file = item.value();
    if (file.find('/') != std::string::npos || file.find('\0') != std::string::npos ||
        !file.ends_with(".safetensors")) {
      fail("{} puts '{}' in '{}', which is not a .safetensors file in the model's own folder",
           path.native(), printable(item.key()), printable(file));
    }
    files[item.key()] = file;
  }
  return files;
}

void read_shards(const fs::path& folder, ModelFolder& model) {
  // With both, transformers takes the single file.
  model.has_index = !exists(symlink_status(folder / single_shard_name));
  if (model.has_index && !exists(symlink_status(folder / index_name))) {
    fail("{} has neither {} nor {}; save the model as safetensors first", folder.native(),
         single_shard_name, index_name);
  }
  std::map<std::string, std::string> promised;
  std::set<std::string> names;
  if (model.has_index) {
    promised = read_index(folder / index_name);
  } else {
    names.insert(single_shard_name);
  }
  for (const auto& [tensor, file] : promised) names.insert(file);

  std::map<std::string, std::string> found;
  for (const std::string& name : names) {
    model.shards.push_back({name, read_header(InputFile(folder / name))});
    for (const StoredTensor& tensor : model.shards.back().header.tensors) {
      if (const auto [first, added] = found.emplace(tensor.name, name); !added) {
        fail("{}: tensor '{}' is in both {} and {}", folder.native(), printable(tensor.name),
             printable(first->second), printable(name));
      }
    }
  }
  for (const auto& [tensor, file] : promised) {
    if (found[tensor] == file) continue;
    fail("{} puts '{}' in {}, which does not have it", (folder / index_name).native(),
         printable(tensor), printable(file));
  }
}

std::set<std::string> visible_entries(const fs::path& folder) {
  std::set<std::string> names;
  for (const fs::path& entry : fs::directory_iterator(folder)) {
    if (!entry.filename().native().starts_with('.')) names.insert(entry.filename());
  }
  return names;
}

void sort_other_files(const fs::path& folder, ModelFolder& model) {
  std::set<std::string> names = visible_entries(folder);
  names.erase(config_name);
  if (model.has_index) names.erase(index_name);
  for (const Shard& shard : model.shards) names.erase(shard.name);
  for (const std::string& name : names) {
    const auto ends_name = [&](const char* ending) { return name.ends_with(ending); };
    if (name == chat_templates_name && is_directory(folder / name)) {
      for (const std::string& inner : visible_entries(folder / name)) {
        model.companions.push_back(fs::path(name) / inner);
      }
    } else if (is_directory(folder / name) || std::ranges::any_of(weight_endings, ends_name)) {
      model.left_out.push_back(name);
    } else {
      model.companions.push_back(name);
    }
  }
}

}  // namespace

ModelFolder read_model_folder(const fs::path& folder) {
  check_config(folder);
  ModelFolder model;
  read_shards(folder, model);
  sort_other_files(folder, model);
  return model;
}

}  // namespace tilecast::cli
