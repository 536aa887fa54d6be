#include "runtime/pack/archive.h"

#include <fcntl.h>
#include <zstd.h>

#include <algorithm>
#include <optional>
#include <system_error>
#include <utility>

#include "codegen/spec/scanning.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::take_until;

constexpr std::string_view signature = "tilecast-pack ";
constexpr std::uint64_t format_version = 1;
constexpr std::uint64_t max_header_bytes = 128;
constexpr std::string_view frame_magic = "\x28\xB5\x2F\xFD";
constexpr int compression_level = 19;

std::optional<std::uint64_t> take_number(std::string_view& text) {
  std::uint64_t value = 0;
  if (!codegen::read_whole_number(take_until(text, ' '), value)) return std::nullopt;
  return value;
}

/// Takes "STORED SIZE CHECKSUM", and says whether they are within the limits.
bool take_frame_facts(std::string_view& line, Archive::Entry& entry) {
  entry.stored = take_number(line).value_or(UINT64_MAX);
  entry.size = take_number(line).value_or(UINT64_MAX);
  entry.checksum = take_until(line, ' ');
  return entry.size <= max_block_bytes && entry.stored <= ZSTD_COMPRESSBOUND(entry.size);
}

std::string frame_facts(const Block& block) {
  return fmt::format("{} {} {}", block.frame.size(), block.size, hash_text(block.frame));
}

constexpr auto key_of = [](const auto& block) {
  return std::pair<std::string_view, std::string_view>(block.kind, block.name);
};

std::string title_of(const Archive::Entry& entry) {
  if (entry.name.empty()) return fmt::format("the {:.64}", entry.kind);
  return fmt::format("the {:.64} '{:.1000}'", entry.kind, entry.name);
}

}  // namespace

Block compress_block(std::string_view kind, std::string name, std::string_view content) {
  if (content.size() > max_block_bytes) {
    refuse("the pack's {} has {} bytes, over the limit of {}", kind, content.size(),
           max_block_bytes);
  }
  std::string frame(ZSTD_compressBound(content.size()), '\0');
  const std::size_t stored =
      ZSTD_compress(frame.data(), frame.size(), content.data(), content.size(), compression_level);
  if (ZSTD_isError(stored) != 0) {
    fail(TILECAST_ERROR_OUT_OF_MEMORY, "cannot compress: {}", ZSTD_getErrorName(stored));
  }
  return {std::string(kind), std::move(name), content.size(), frame.substr(0, stored)};
}

std::string write_archive(std::vector<Block> blocks) {
  std::ranges::stable_sort(blocks, {}, key_of);
  blocks.erase(std::ranges::unique(blocks, {}, key_of).begin(), blocks.end());
  std::string lines;
  for (const Block& block : blocks) {
    lines += fmt::format("{} {} {}\n", block.kind, frame_facts(block), block.name);
  }
  const Block index = compress_block("index", "", lines);
  std::string bytes =
      fmt::format("{}{} {}\n{}", signature, format_version, frame_facts(index), index.frame);
  for (const Block& block : blocks) bytes += block.frame;
  return bytes;
}

Archive Archive::from_file(const std::filesystem::path& path) try {
  Archive archive;
  archive.name_ = path.string();
  // Without O_NONBLOCK a named pipe would hang us.
  archive.file_ = std::make_unique<File>(path, O_RDONLY | O_NONBLOCK);
  if (!std::filesystem::is_regular_file(path)) {
    fail(TILECAST_ERROR_FILE, "{} is a folder, pipe or device, but a pack is a file",
         archive.name_);
  }
  archive.read_index(archive.file_->size());
  return archive;
} catch (const std::system_error& error) {
  fail(TILECAST_ERROR_FILE, "cannot read the pack '{}': {}", path.string(), error.code().message());
}

Archive Archive::from_memory(std::string_view bytes) {
  Archive archive;
  archive.name_ = "the pack in memory";
  // What is no pack is refused before it is copied.
  archive.memory_ = bytes;
  archive.read_index(bytes.size());
  archive.copy_ = std::make_unique<std::string>(bytes);
  archive.memory_ = *archive.copy_;
  return archive;
}

bool Archive::has_signature(std::string_view bytes) { return bytes.starts_with(signature); }

std::span<const Archive::Entry> Archive::entries(std::string_view kind) const {
  return std::ranges::equal_range(entries_, kind, {}, &Entry::kind);
}

const Archive::Entry* Archive::find(std::string_view kind, std::string_view name) const {
  const auto found = std::ranges::equal_range(entries_, std::pair(kind, name), {}, key_of);
  return found.empty() ? nullptr : &found.front();
}

Block Archive::block(const Entry& entry) const {
  std::string frame = read(entry.offset, entry.stored);
  if (hash_text(frame) != entry.checksum) {
    fail_as_damaged(title_of(entry) + " has a wrong checksum");
  }
  return {std::string(entry.kind), std::string(entry.name), entry.size, std::move(frame)};
}

std::string Archive::content(const Entry& entry) const {
  const std::string frame = block(entry).frame;
  // The magic keeps out zstd's decoders of its obsolete formats.
  if (frame.starts_with(frame_magic) &&
      ZSTD_findFrameCompressedSize(frame.data(), frame.size()) == frame.size() &&
      ZSTD_getFrameContentSize(frame.data(), frame.size()) == entry.size) {
    std::string bytes(entry.size, '\0');
    if (ZSTD_decompress(bytes.data(), bytes.size(), frame.data(), frame.size()) == bytes.size()) {
      return bytes;
    }
  }
  fail_as_damaged(title_of(entry) + " does not decompress to its stated size");
}

void Archive::fail_as_damaged(std::string_view reason) const {
  fail(TILECAST_ERROR_FILE, "{} is damaged: {}; copy or build it again", name_, reason);
}

void Archive::read_index(std::uint64_t file_bytes) {
  const std::string head = read(0, max_header_bytes);
  if (!has_signature(head)) {
    fail(TILECAST_ERROR_FILE,
         "{} is not a pack, which starts with '{}{}'; 'tilecast pack build' makes one from a "
         "manifest",
         name_, signature, format_version);
  }
  Entry index;
  index.kind = "index";
  std::string_view line = std::string_view(head).substr(0, head.find('\n'));
  index.offset = line.size() + 1;
  line.remove_prefix(signature.size());
  const std::uint64_t version = take_number(line).value_or(0);
  if (version > format_version) {
    fail(TILECAST_ERROR_FILE,
         "{} has version {} of the pack format, but this release reads up to {}; update tilecast",
         name_, version, format_version);
  }
  if (version == 0 || !take_frame_facts(line, index) || !line.empty()) {
    fail_as_damaged(fmt::format("its first line is malformed, or states an index of over {} bytes",
                                max_block_bytes));
  }
  if (index.offset + index.stored > file_bytes) fail_as_damaged("it is cut short, in its index");
  checksum_ = index.checksum;
  index_ = std::make_unique<std::string>(content(index));
  read_entries(index.offset + index.stored, file_bytes);
}

void Archive::read_entries(std::uint64_t offset, std::uint64_t file_bytes) {
  std::uint64_t content_bytes = 0;
  for (std::string_view rest = *index_; !rest.empty();) {
    std::string_view line = take_until(rest, '\n');
    const bool printable = std::ranges::all_of(line, [](char c) { return c >= ' ' && c <= '~'; });
    Entry entry;
    entry.offset = offset;
    entry.kind = take_until(line, ' ');
    const bool bounded = take_frame_facts(line, entry);
    entry.name = line;
    if (!printable || !bounded || (!entries_.empty() && key_of(entries_.back()) >= key_of(entry))) {
      fail_as_damaged(fmt::format(
          "line {} of its index is malformed, out of order, or states a block of over {} bytes",
          entries_.size() + 1, max_block_bytes));
    }
    offset += entry.stored;
    content_bytes += entry.size;
    if (entries_.size() == max_pack_blocks || content_bytes > max_pack_content_bytes) {
      fail(TILECAST_ERROR_FILE, "{} is over the limit of {} blocks, or of {} bytes in them", name_,
           max_pack_blocks, max_pack_content_bytes);
    }
    entries_.push_back(entry);
  }
  if (offset != file_bytes) {
    fail_as_damaged(fmt::format("it has {} bytes, but its index says {}", file_bytes, offset));
  }
}

std::string Archive::read(std::uint64_t offset, std::uint64_t count) const try {
  return file_ ? file_->read_at(offset, count) : std::string(memory_.substr(offset, count));
} catch (const std::system_error& error) {
  fail(TILECAST_ERROR_FILE, "cannot read the pack '{}': {}", name_, error.code().message());
}

}  // namespace tilecast::runtime
