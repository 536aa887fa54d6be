#include "tools/cli/stored_files.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <sstream>

#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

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

FileKind kind_of_file(std::string_view start) {
  // Safetensors start with their header's length in 8 bytes, which is far below 2^32.
  if (start.size() > 8 && start.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) {
    return FileKind::checkpoint;
  }
  const std::string word = first_word_of(start);
  if (word == "tilecast-pack") return FileKind::pack;
  if (word == "tilecast-tuning") return FileKind::tuning;
  return word == "tilecast-manifest" ? FileKind::manifest : FileKind::other;
}

const char* noun_for(FileKind kind) {
  static constexpr std::array nouns{"a pack", "a file of tuning results", "a manifest",
                                    "a safetensors file"};
  return nouns.at(static_cast<std::size_t>(kind));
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

void check_replaceable(const std::filesystem::path& output, FileKind written) {
  if (std::error_code absent; !is_regular_file(output, absent)) return;
  const std::string start = read_start(output, std::size_t{1} << 16);
  const FileKind found = kind_of_file(start);
  if (start.empty() || found == written) return;
  fail("the output {} exists and is {}{}; give another name, or remove it first", output.native(),
       found == FileKind::other ? "not " : "",
       noun_for(found == FileKind::other ? written : found));
}

void check_distinct(const std::filesystem::path& input, const std::filesystem::path& output) {
  if (std::error_code absent; equivalent(input, output, absent)) {
    fail("{} and {} are the same file; give another name for the output", input.native(),
         output.native());
  }
}

}  // namespace tilecast::cli
