#include "tools/cli/checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <nlohmann/json.hpp>
#include <tuple>

#include "tools/cli/checkpoint/json_limits.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

using nlohmann::json;

constexpr const char* metadata_key = "__metadata__";

using namespace std::string_view_literals;

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t header_length_bytes = 8;
constexpr uint64_t max_header_bytes = 100'000'000;
constexpr JsonLimits header_limits{.depth = 16, .refuses_repeated_keys = true};

struct Signature {
  std::string_view start;
  std::string_view kind;
};

// What people are given, or download, in place of a safetensors file.
constexpr std::array other_files{
    Signature{"version https://git-lfs", "a Git LFS pointer; fetch the file with 'git lfs pull'"},
    Signature{"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; convert it first"},
    Signature{"\x80\x02", "a pickle, such as an old PyTorch checkpoint; convert it first"},
    Signature{"\x80\x03", "a pickle; convert it first"},
    Signature{"\x80\x04", "a pickle; convert it first"},
    Signature{"\x80\x05", "a pickle; convert it first"},
    Signature{"GGUF", "a GGUF model"},
    Signature{"\x1F\x8B", "compressed with gzip; unpack it first"},
    Signature{"<!", "a web page, perhaps from a download that failed"},
    Signature{"<html", "a web page, perhaps from a download that failed"},
    Signature{"{", "JSON; if it is an index of shards, give the model's folder"},
    Signature{"\0\0\0\0\0\0\0\0\0"sv, "zeros at its start, perhaps from an unfinished download"},
};

/// Throws, saying what the file is instead where that can be told.
uint64_t read_header_length(const InputFile& file) {
  if (file.size() == 0) fail("the file is empty");
  const std::string start = file.read_text(0, std::min<uint64_t>(file.size(), 32));
  uint64_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), header_length_bytes);
  const bool has_brace = start.size() > header_length_bytes && start[header_length_bytes] == '{';
  // A real length can begin with the same bytes as a signature.
  if (!has_brace || length > max_header_bytes) {
    for (const Signature& other : other_files) {
      if (start.starts_with(other.start)) fail("not a safetensors file: it is {}", other.kind);
    }
  }
  if (start.size() <= header_length_bytes) {
    fail("the file is truncated: {} bytes are too few for a header", start.size());
  }
  if (!has_brace) fail("not a safetensors file: no JSON object follows its first 8 bytes");
  if (length > max_header_bytes) {
    fail("the header claims {} bytes, over the format's limit of {}", length, max_header_bytes);
  }
  if (length > file.size() - header_length_bytes) {
    fail("the file is truncated: it has {} bytes, but its header alone needs {}", file.size(),
         header_length_bytes + length);
  }
  return length;
}

int element_bits(const StoredTensor& tensor) {
  static const std::map<std::string_view, int> bits{
      {"F4", 4},          {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},    {"U8", 8},
      {"I8", 8},          {"F8_E4M3", 8}, {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
      {"F8_E5M2FNUZ", 8}, {"U16", 16},    {"I16", 16},    {"F16", 16},    {"BF16", 16},
      {"U32", 32},        {"I32", 32},    {"F32", 32},    {"U64", 64},    {"I64", 64},
      {"F64", 64},        {"C64", 64},
  };
  const auto found = bits.find(tensor.dtype);
  if (found == bits.end()) {
    fail("tensor '{}' has the unknown dtype '{}'", printable(tensor.name), printable(tensor.dtype));
  }
  return found->second;
}

uint64_t bytes_needed(const StoredTensor& tensor) {
  int64_t bits = element_bits(tensor);
  if (std::ranges::count(tensor.shape, 0) != 0) return 0;
  for (const int64_t extent : tensor.shape) {
    if (__builtin_mul_overflow(bits, extent, &bits)) {
      fail("the size of tensor '{}' overflows: {}", printable(tensor.name), tensor.describe());
    }
  }
  if (bits % 8 != 0) {
    fail("tensor '{}', {}, does not fill whole bytes", printable(tensor.name), tensor.describe());
  }
  return bits / 8;
}

const json& field(const std::string& name, const json& entry, const char* key) {
  if (!entry.contains(key)) fail("tensor '{}' has no {}", printable(name), key);
  return entry[key];
}

std::vector<int64_t> counts(const std::string& name, const json& entry, const char* key) {
  const json& list = field(name, entry, key);
  const auto is_count = [](const json& each) {
    return each.is_number_unsigned() &&
           each.get<uint64_t>() <= uint64_t{std::numeric_limits<int64_t>::max()};
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_count)) {
    fail("tensor '{}' has the {} {}, which is not a list of whole numbers from 0 to 2^63 - 1",
         printable(name), key, printable(list.dump()));
  }
  return list;
}

StoredTensor parse_tensor(const std::string& name, const json& entry, uint64_t data_offset) {
  const json& dtype = field(name, entry, "dtype");
  StoredTensor tensor{name, dtype.is_string() ? dtype.get<std::string>() : dtype.dump(),
                      counts(name, entry, "shape")};
  const std::vector<int64_t> range = counts(name, entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) {
    fail("tensor '{}' has the data_offsets {}, which are not [begin, end]", printable(name),
         printable(entry["data_offsets"].dump()));
  }
  tensor.offset = data_offset + range[0];
  tensor.bytes = range[1] - range[0];
  if (const uint64_t needed = bytes_needed(tensor); tensor.bytes != needed) {
    fail("tensor '{}' is {}, which needs {} bytes, but its data_offsets span {}", printable(name),
         tensor.describe(), needed, tensor.bytes);
  }
  return tensor;
}

Metadata parse_metadata(const json& entry) {
  if (entry.is_null()) return {};
  if (!entry.is_object()) fail("{} is not an object", metadata_key);
  for (const auto& item : entry.items()) {
    if (!item.value().is_string()) {
      fail("the value of '{}' in {} is not a string", printable(item.key()), metadata_key);
    }
  }
  return entry;
}

void check_coverage(const std::vector<StoredTensor>& tensors, uint64_t start, uint64_t file_size) {
  uint64_t end = start;
  const StoredTensor* previous = nullptr;
  for (const StoredTensor& tensor : tensors) {
    if (tensor.offset < end) {
      fail("tensors '{}' and '{}' overlap", printable(previous->name), printable(tensor.name));
    }
    if (tensor.offset > end) {
      fail("there is a hole of {} bytes before tensor '{}'", tensor.offset - end,
           printable(tensor.name));
    }
    end += tensor.bytes;
    previous = &tensor;
  }
  if (end > file_size) {
    fail("the file is truncated: it has {} bytes, but its tensors need {}", file_size, end);
  }
  if (end < file_size) fail("{} bytes at the end belong to no tensor", file_size - end);
}

Header parse_header(const InputFile& file) {
  const std::string text = file.read_text(header_length_bytes, read_header_length(file));
  const json object = parse_object_within(header_limits, text, "the header");
  const uint64_t data_offset = header_length_bytes + text.size();
  Header header;
  for (const auto& item : object.items()) {
    if (item.key() == metadata_key) {
      header.metadata = parse_metadata(item.value());
    } else {
      header.tensors.push_back(parse_tensor(item.key(), item.value(), data_offset));
    }
  }
  std::ranges::stable_sort(header.tensors, {}, [](const StoredTensor& tensor) {
    return std::tuple(tensor.offset, tensor.bytes);
  });
  check_coverage(header.tensors, data_offset, file.size());
  return header;
}

}  // namespace

std::string StoredTensor::describe() const {
  return printable(fmt::format("{} [{}]", dtype, fmt::join(shape, ", ")));
}

Header read_header(const InputFile& file) {
  try {
    return parse_header(file);
  } catch (const std::runtime_error& error) {
    fail("{}: {}", file.name(), error.what());
  }
}

std::string lay_out(const Metadata& metadata, std::vector<StoredTensor*> tensors) {
  // With wide types first and a padded header, every tensor is aligned to its elements.
  std::ranges::stable_sort(tensors, std::greater{},
                           [](const StoredTensor* tensor) { return element_bits(*tensor); });
  json object = {{metadata_key, metadata}};
  uint64_t end = 0;
  for (StoredTensor* tensor : tensors) {
    tensor->offset = end;
    tensor->bytes = bytes_needed(*tensor);
    end += tensor->bytes;
    object[tensor->name] = {{"dtype", tensor->dtype},
                            {"shape", tensor->shape},
                            {"data_offsets", json::array({tensor->offset, end})}};
  }
  std::string text = object.dump();
  text.append(-text.size() % header_length_bytes, ' ');
  const uint64_t length = text.size();
  if (length > max_header_bytes) {
    fail("the output's header would take {} bytes, over the format's limit of {}", length,
         max_header_bytes);
  }
  text.insert(0, reinterpret_cast<const char*>(&length), header_length_bytes);
  for (StoredTensor* tensor : tensors) tensor->offset += text.size();
  return text;
}

}  // namespace tilecast::cli
