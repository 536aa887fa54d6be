// Changed bytes never pass a pack's checksums, so the input is also read as the plan of a pack: its
// index and then its blocks, with a form feed between them. In the plan,
//
//   $   is this generator's identity;
//   @   in the index is the next block's sizes and checksum;
//   !   at the start of a block is the first line of a cache entry.
//
// A block is compressed unless it starts as a zstd frame does.
#include "runtime/pack/pack.h"

#include <zstd.h>

#include "runtime/support/error.h"
#include "tests/fuzz/target.h"

namespace tilecast::fuzz {
namespace {

bool is_pack(std::string_view bytes) try {
  const runtime::Pack pack(runtime::Archive::from_memory(bytes));
  pack.verify();
  std::ignore = pack.staleness();
  std::ignore = pack.targets();
  std::ignore = pack.tuning_text();
  return true;
} catch (const runtime::Error&) {
  return false;
}

std::string frame_of(std::string content) {
  if (content.starts_with("\x28\xB5\x2F\xFD")) return content;
  if (content.starts_with('!')) content = sealed_entry(content.substr(1));
  std::string frame(ZSTD_compressBound(content.size()), '\0');
  frame.resize(ZSTD_compress(frame.data(), frame.size(), content.data(), content.size(), 1));
  return frame;
}

std::string facts_of(const std::string& frame) {
  return fmt::format("{} {} {}", frame.size(), ZSTD_getFrameContentSize(frame.data(), frame.size()),
                     runtime::hash_text(frame));
}

std::string pack_of(std::string_view plan) {
  std::vector<std::string> parts(1);
  for (const char c : plan) {
    if (c == '\f') {
      parts.emplace_back();
    } else {
      parts.back() += c == '$' ? codegen::generator_identity() : std::string_view(&c, 1);
    }
  }
  std::string index;
  std::string blocks;
  std::size_t next = 1;
  for (const char c : parts.front()) {
    if (c != '@' || next == parts.size()) {
      index += c;
      continue;
    }
    const std::string frame = frame_of(parts[next++]);
    index += facts_of(frame);
    blocks += frame;
  }
  index = frame_of(index);
  return fmt::format("tilecast-pack 1 {}\n{}{}", facts_of(index), index, blocks);
}

}  // namespace

bool accepts(std::string_view input) { return is_pack(input) || is_pack(pack_of(input)); }

}  // namespace tilecast::fuzz
