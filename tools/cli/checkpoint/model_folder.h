// The files of a Hugging Face model.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "tools/cli/checkpoint/safetensors.h"

namespace tilecast::cli {

inline constexpr const char* config_name = "config.json";
inline constexpr const char* index_name = "model.safetensors.index.json";

struct Shard {
  std::string name;
  Header header;
};

struct ModelFolder {
  /// config.json as it was written, less any byte order mark.
  std::string config_text;
  std::string model_type;
  /// Whether the config names architectures, and none of them generates text.
  bool has_other_task = false;
  bool has_index = false;
  std::vector<Shard> shards;
  /// The tokenizer's files and the like, which go with the weights as they are.
  std::vector<std::string> companions;
  /// Subfolders, and weights in other forms.
  std::vector<std::string> left_out;
};

/// Reads everything but the tensors' data. Refuses a model that is damaged or already quantized.
ModelFolder read_model_folder(const std::filesystem::path& folder);

/// `config_text` with one more member, `quantization_config`, whose value is the JSON `settings`.
std::string with_quantization_config(const std::string& config_text, const std::string& settings);

}  // namespace tilecast::cli
