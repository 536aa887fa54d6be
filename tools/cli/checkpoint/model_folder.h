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
  bool has_index = false;
  std::vector<Shard> shards;
  /// The tokenizer's files and the like, which go with the weights as they are.
  std::vector<std::string> companions;
  /// Subfolders, and weights in other forms.
  std::vector<std::string> left_out;
};

/// Reads everything but the tensors' data. Refuses a model that is damaged.
ModelFolder read_model_folder(const std::filesystem::path& folder);

}  // namespace tilecast::cli
