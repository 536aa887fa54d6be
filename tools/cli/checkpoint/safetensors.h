// The header of a safetensors file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "tools/cli/checkpoint/input_file.h"

namespace tilecast::cli {

struct StoredTensor {
  std::string name;
  std::string dtype;
  std::vector<int64_t> shape;
  uint64_t offset = 0;  ///< From the start of the file.
  uint64_t bytes = 0;

  /// "F32 [768, 2304]".
  [[nodiscard]] std::string describe() const;
};

using Metadata = std::map<std::string, std::string>;

struct Header {
  Metadata metadata;
  std::vector<StoredTensor> tensors;  ///< In the order of their data.
};

/// Checks the header against itself and the file's size. An error names the kind of damage.
Header read_header(const InputFile& file);

/// Sets the offset and size of each tensor, and gives the bytes that go before their data.
std::string lay_out(const Metadata& metadata, std::vector<StoredTensor*> tensors);

}  // namespace tilecast::cli
