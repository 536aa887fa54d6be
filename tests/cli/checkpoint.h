// Safetensors files in memory, written and read without the command's code.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tests/reference/matrix.h"

namespace tilecast::test {

struct Entry {
  std::string dtype;
  std::vector<int64_t> shape;
  std::string bytes;

  static Entry of(const reference::Matrix& matrix);
  /// For a 2-D entry in F32, F16 or BF16 that has elements.
  std::optional<reference::Matrix> matrix() const;
  bool operator==(const Entry&) const = default;
};

/// Of both signs, and with a size that changes along both axes.
Entry random_entry(tilecast_dtype dtype, int64_t rows, int64_t width);

struct Checkpoint {
  std::map<std::string, Entry> tensors;
  std::map<std::string, std::string> metadata{};

  /// In the order of the names, and with no padding, which readers may not count on.
  std::string serialize() const;
  /// Fails the test if bytes are left over, or if the command wrote a tensor that is not aligned.
  static Checkpoint parse(const std::string& file);
};

/// So many that the command's lines about them fill a pipe, and it waits for their reader.
Checkpoint many_tensors();

/// The header's length, the header, and `data`.
std::string frame(const std::string& header, const std::string& data = "");

}  // namespace tilecast::test
