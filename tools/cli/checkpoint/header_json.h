// Gets from a file to the JSON of its safetensors header.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>

#include "tools/cli/checkpoint/input_file.h"

namespace tilecast::cli {

inline constexpr uint64_t header_length_bytes = 8;
inline constexpr uint64_t max_header_bytes = 100'000'000;

struct HeaderJson {
  nlohmann::json object;
  uint64_t data_offset;
};

/// Throws, saying what the file is instead where that can be told.
HeaderJson read_header_json(const InputFile& file);

}  // namespace tilecast::cli
