#include "tools/cli/checkpoint/header_json.h"

#include <array>
#include <bit>
#include <set>

#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

using namespace std::string_view_literals;
using nlohmann::json;

static_assert(std::endian::native == std::endian::little);

constexpr size_t max_depth = 16;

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

std::string read_text(const InputFile& file, uint64_t offset, uint64_t bytes) {
  std::string text(bytes, '\0');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

uint64_t read_header_length(const InputFile& file) {
  if (file.size() == 0) fail("the file is empty");
  const std::string start = read_text(file, 0, std::min<uint64_t>(file.size(), 32));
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

/// Refuses what building a tree would hide (repeated keys) or pay dearly for (deep nesting).
class StructureCheck : public json::json_sax_t {
 public:
  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(size_t) override { return enter(); }
  bool start_array(size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) {
      fail("the header has a duplicate name, '{}'", printable(name));
    }
    return true;
  }

  bool parse_error(size_t, const std::string&, const json::exception& error) override {
    const std::string_view message = error.what();
    // Drops the library's "[json.exception...] ".
    fail("the header is not valid JSON: {}", printable(message.substr(message.find(' ') + 1)));
  }

 private:
  bool enter() {
    if (keys_.size() == max_depth) fail("the header is nested more than {} deep", max_depth);
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;
};

}  // namespace

HeaderJson read_header_json(const InputFile& file) {
  const std::string text = read_text(file, header_length_bytes, read_header_length(file));
  StructureCheck structure;
  json::sax_parse(text, &structure);
  return {json::parse(text), header_length_bytes + text.size()};
}

}  // namespace tilecast::cli
