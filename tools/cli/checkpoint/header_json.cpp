#include "tools/cli/checkpoint/header_json.h"

#include <array>
#include <bit>

#include "tools/cli/checkpoint/json_limits.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

using namespace std::string_view_literals;

static_assert(std::endian::native == std::endian::little);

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

}  // namespace

HeaderJson read_header_json(const InputFile& file) {
  const std::string text = read_text(file, header_length_bytes, read_header_length(file));
  return {parse_object_within(header_limits, text, "the header"),
          header_length_bytes + text.size()};
}

}  // namespace tilecast::cli
