#include "tests/cli/checkpoint.h"

#include <gtest/gtest.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

namespace tilecast::test {
namespace {

using nlohmann::json;
using reference::Matrix;

const std::map<tilecast_dtype, std::string> stored_names{
    {TILECAST_DTYPE_FP32, "F32"},     {TILECAST_DTYPE_FP16, "F16"},
    {TILECAST_DTYPE_BF16, "BF16"},    {TILECAST_DTYPE_E4M3, "F8_E4M3"},
    {TILECAST_DTYPE_E8M0, "F8_E8M0"}, {TILECAST_DTYPE_E2M1, "F4"},
    {TILECAST_DTYPE_E2M3, "U8"},      {TILECAST_DTYPE_UINT8, "U8"},
    {TILECAST_DTYPE_INT4, "U8"},      {TILECAST_DTYPE_UINT4, "U8"}};

}  // namespace

Entry Entry::of(const Matrix& matrix) {
  const std::vector<uint8_t> bytes = matrix.bytes();
  const std::string& name = stored_names.at(matrix.dtype);
  return {
      name,
      {matrix.rows, name == "U8" ? reference::bytes_of(matrix.dtype, matrix.width) : matrix.width},
      {reinterpret_cast<const char*>(bytes.data()), bytes.size()}};
}

std::optional<Matrix> Entry::matrix() const {
  for (const auto& [type, name] : stored_names) {
    if (name != dtype || !reference::is_wide(type) || shape.size() != 2 || bytes.empty()) continue;
    return Matrix::from_bytes(type, shape[0], shape[1],
                              {reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
  }
  return std::nullopt;
}

Entry random_entry(tilecast_dtype dtype, int64_t rows, int64_t width) {
  std::minstd_rand random(rows * width);
  Matrix matrix = Matrix::zeros(dtype, rows, width);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const float unit = static_cast<float>(random() % 20001) / 10000 - 1;
      matrix.set(row, column, std::ldexp(unit, static_cast<int>((row / 97 + column / 61) % 7)));
    }
  }
  return Entry::of(matrix);
}

Checkpoint many_tensors() {
  Checkpoint many;
  for (int i = 0; i < 6000; ++i) {
    many.tensors[std::string(200, 'n') + std::to_string(i)] = {"U8", {1}, "x"};
  }
  return many;
}

std::string frame(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

std::string Checkpoint::serialize() const {
  json header = json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  std::string data;
  for (const auto& [name, entry] : tensors) {
    header[name] = {{"dtype", entry.dtype},
                    {"shape", entry.shape},
                    {"data_offsets", {data.size(), data.size() + entry.bytes.size()}}};
    data += entry.bytes;
  }
  return frame(header.dump(), data);
}

Checkpoint Checkpoint::parse(const std::string& file) {
  uint64_t length = 0;
  file.copy(reinterpret_cast<char*>(&length), sizeof length);
  const json header = json::parse(file.substr(sizeof length, length));
  const size_t start = sizeof length + length;
  size_t used = start;
  Checkpoint checkpoint;
  checkpoint.metadata = header.value("__metadata__", json::object());
  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    const auto [begin, end] = fields["data_offsets"].get<std::pair<size_t, size_t>>();
    const Entry entry{fields["dtype"], fields["shape"], file.substr(start + begin, end - begin)};
    size_t elements = 1;
    for (const int64_t extent : entry.shape) elements *= extent;
    if (checkpoint.metadata.contains("tilecast.format") && elements != 0 && entry.dtype != "F4") {
      EXPECT_EQ((start + begin) % (entry.bytes.size() / elements), 0U) << name;
    }
    used += entry.bytes.size();
    checkpoint.tensors[name] = entry;
  }
  EXPECT_EQ(used, file.size());
  return checkpoint;
}

}  // namespace tilecast::test
