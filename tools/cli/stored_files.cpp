#include "tools/cli/stored_files.h"

#include <sys/xattr.h>
#include <xxhash.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <set>
#include <sstream>

#include "tools/cli/checkpoint/plan.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t start_bytes = size_t{1} << 16;
constexpr const char* emitted_attribute = "user.tilecast.emitted";

/// In lower case, and after any byte order mark, blank lines and comments.
std::string first_word_of(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::string lines(text);
  std::ranges::replace(lines, '\r', '\n');
  std::istringstream stream(lines);
  std::string word;
  while (stream >> word && word.starts_with('#')) std::getline(stream, word);
  std::ranges::transform(word, word.begin(), [](unsigned char c) { return std::tolower(c); });
  return word;
}

/// Safetensors start with their header's length in 8 bytes, which is far below 2^32.
bool starts_safetensors(std::string_view start) {
  return start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

bool starts_pack(std::string_view start) {
  constexpr std::string_view signature = "tilecast-pack ";
  const std::string_view line = start.substr(0, start.find('\n'));
  return line.starts_with(signature) &&
         line.find_first_not_of("0123456789abcdef ", signature.size()) == line.npos;
}

/// Says what a file is that starts so, or gives `otherwise`.
std::string kind_of_file(std::string_view start, const char* otherwise) {
  if (starts_safetensors(start)) return "is a safetensors file";
  if (starts_pack(start)) return "is a pack";
  const std::string word = first_word_of(start);
  if (word == "tilecast-tuning") return "is a file of tuning results";
  return word == "tilecast-manifest" ? "is a manifest" : otherwise;
}

std::string checksum_of(std::string_view bytes) {
  return fmt::format("{:016x}", XXH3_64bits(bytes.data(), bytes.size()));
}

bool has_emitted_checksum(const fs::path& path) {
  constexpr size_t largest_kernel = size_t{64} << 20;
  std::string stored = checksum_of("");
  return getxattr(path.c_str(), emitted_attribute, stored.data(), stored.size()) > 0 &&
         stored == checksum_of(read_start(path, std::min<size_t>(file_size(path), largest_kernel)));
}

}  // namespace

std::string read_start(const std::filesystem::path& path, std::size_t limit) {
  std::string text(limit, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(text.data(), std::ssize(text));
  if (file.fail() && !file.eof()) fail_with_errno("read", path.string());
  text.resize(file.gcount());
  return text;
}

void check_distinct(const std::filesystem::path& input, const std::filesystem::path& output) {
  if (std::error_code absent; equivalent(input, output, absent)) {
    fail("{} and {} are the same file; give another name for the output", input.native(),
         output.native());
  }
}

ReasonToKeep unless_a_pack() {
  return [](const fs::path& path) {
    const std::string start = read_start(path, start_bytes);
    return starts_pack(start) ? "" : kind_of_file(start, "is not a pack");
  };
}

ReasonToKeep unless_quantized_from(const Header& source) {
  return [&source](const fs::path& path) -> std::string {
    const std::string start = read_start(path, start_bytes);
    if (!starts_safetensors(start)) return kind_of_file(start, "is not a safetensors file");
    Header old;
    try {
      old = read_header(InputFile(path));
    } catch (const std::runtime_error&) {
      return "is a safetensors file that cannot be read";
    }
    constexpr const char* advice = " (for a model in shards, give its folder)";
    if (!is_own_output(old)) {
      return fmt::format("is a safetensors file that this command did not quantize{}", advice);
    }
    std::set<std::string> names;
    for (const StoredTensor& tensor : source.tensors) {
      for (const char* suffix : {"", "_scale_inv", "_amax", "_zero_point"})
        names.insert(tensor.name + suffix);
    }
    // Other tools keep the metadata when they add tensors to a file, or join several.
    const auto is_from_source = [&](const StoredTensor& tensor) {
      return names.contains(tensor.name);
    };
    if (std::ranges::all_of(old.tensors, is_from_source)) return "";
    return fmt::format("was made of other tensors than the source's{}", advice);
  };
}

ReasonToKeep unless_emitted(std::string_view bytes) {
  return [bytes](const fs::path& path) -> std::string {
    if (has_emitted_checksum(path) || read_start(path, bytes.size() + 1) == bytes) return "";
    return kind_of_file(read_start(path, start_bytes),
                        "is not marked as unchanged output of 'emit'");
  };
}

void mark_as_emitted(const OutputFile& file, std::string_view bytes) {
  const std::string checksum = checksum_of(bytes);
  // Where a file system has no attributes, the file is later kept like any other.
  fsetxattr(file.descriptor(), emitted_attribute, checksum.data(), checksum.size(), 0);
}

}  // namespace tilecast::cli
