// The container of a pack: named blocks, each compressed and checksummed by itself.
//
//   tilecast-pack 1 STORED SIZE CHECKSUM\n   the format's version; the rest describes the index
//   INDEX                                    a zstd frame of "KIND STORED SIZE CHECKSUM NAME\n"
//   BLOCK...                                 a zstd frame for each line, in order and with no gaps
//
// STORED counts a frame's bytes and SIZE its content's. CHECKSUM is the frame's XXH3-128. The lines
// are printable ASCII, sorted by kind and name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/support/files.h"

namespace tilecast::runtime {

inline constexpr std::uint64_t max_pack_blocks = 100'000;
/// Of the content of a block or of the index, and of all blocks together.
inline constexpr std::uint64_t max_block_bytes = std::uint64_t{64} << 20;
inline constexpr std::uint64_t max_pack_content_bytes = std::uint64_t{16} << 30;

/// A block that is ready to be written.
struct Block {
  std::string kind;
  std::string name;
  std::uint64_t size = 0;
  std::string frame;
};

Block compress_block(std::string_view kind, std::string name, std::string_view content = {});

/// The first of the blocks that share a kind and name is kept. Otherwise order does not matter.
std::string write_archive(std::vector<Block> blocks);

/// Opening reads only the index. Thread-safe. Failures throw Error, with TILECAST_ERROR_FILE.
class Archive {
 public:
  /// Points into the archive's index.
  struct Entry {
    std::string_view kind;
    std::string_view name;
    std::string_view checksum;
    std::uint64_t offset = 0;
    std::uint64_t stored = 0;
    std::uint64_t size = 0;
  };

  /// Keeps the file open, so that renaming another over it does no harm.
  static Archive from_file(const std::filesystem::path& path);
  static Archive from_memory(std::string_view bytes);

  /// Whether a file that starts with `bytes` is meant as a pack, of whatever version.
  static bool has_signature(std::string_view bytes);

  /// The path, or words that stand for it in a message.
  [[nodiscard]] const std::string& name() const { return name_; }
  /// Of the index, and so of everything.
  [[nodiscard]] const std::string& checksum() const { return checksum_; }

  [[nodiscard]] std::span<const Entry> entries() const { return entries_; }
  [[nodiscard]] std::span<const Entry> entries(std::string_view kind) const;
  [[nodiscard]] const Entry* find(std::string_view kind, std::string_view name) const;

  [[nodiscard]] std::string content(const Entry& entry) const;
  /// Checked, but not decompressed.
  [[nodiscard]] Block block(const Entry& entry) const;

  [[noreturn]] void fail_as_damaged(std::string_view reason) const;

 private:
  Archive() = default;
  void read_index(std::uint64_t file_bytes);
  void read_entries(std::uint64_t offset, std::uint64_t file_bytes);
  [[nodiscard]] std::string read(std::uint64_t offset, std::uint64_t count) const;

  std::string name_;
  std::string checksum_;
  std::unique_ptr<const File> file_;
  std::string_view memory_;
  std::unique_ptr<const std::string> copy_;
  std::unique_ptr<const std::string> index_;
  std::vector<Entry> entries_;
};

}  // namespace tilecast::runtime
