// Builds packs through the API, and takes them apart and seals them as docs/deployment.md says.
#pragma once

#include <fmt/format.h>
#include <xxhash.h>
#include <zstd.h>

#include <sstream>

#include "tests/runtime/process.h"
#include "tilecast/pack.h"

namespace tilecast::test {

inline std::string build_pack(const std::vector<tilecast_pack_input>& inputs) {
  char* bytes = nullptr;
  size_t size = 0;
  check(tilecast_pack_build(inputs.data(), inputs.size(), 0, nullptr, nullptr, &bytes, &size));
  std::string pack(bytes, size);
  tilecast_bytes_free(bytes);
  return pack;
}

inline std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

struct PackParts {
  explicit PackParts(const std::string& pack) {
    std::string word;
    size_t stored = 0;
    size_t size = 0;
    std::istringstream(pack) >> word >> word >> stored >> size;
    const size_t start = pack.find('\n') + 1;
    index.resize(size);
    EXPECT_EQ(ZSTD_decompress(index.data(), size, &pack[start], stored), size);
    blocks = pack.substr(start + stored);
  }

  /// With a right checksum, whatever the index says.
  [[nodiscard]] std::string sealed() const {
    std::string frame(ZSTD_compressBound(index.size()), '\0');
    frame.resize(ZSTD_compress(frame.data(), frame.size(), index.data(), index.size(), 1));
    const XXH128_hash_t hash = XXH3_128bits(frame.data(), frame.size());
    return fmt::format("tilecast-pack 1 {} {} {:016x}{:016x}\n{}{}", frame.size(), index.size(),
                       hash.high64, hash.low64, frame, blocks);
  }

  /// The line of the first block of `kind`.
  [[nodiscard]] std::string line_of(const std::string& kind) const {
    const size_t start = ('\n' + index).find('\n' + kind + ' ');
    return index.substr(start, index.find('\n', start) - start);
  }

  /// Where that block starts in `blocks`.
  [[nodiscard]] size_t offset_of(const std::string& kind) const {
    std::istringstream lines(index);
    size_t offset = 0;
    for (std::string word, rest; lines >> word && word != kind && std::getline(lines, rest);) {
      offset += std::stoul(rest);
    }
    return offset;
  }

  std::string index;
  std::string blocks;
};

/// As a release with other kernels would have written it.
inline std::string of_another_generator(const std::string& pack) {
  PackParts parts(pack);
  const std::string line = parts.line_of("generator");
  parts.index = replaced(parts.index, line.substr(line.rfind(' ') + 1), std::string(32, '0'));
  return parts.sealed();
}

/// Has the one kernel of group_case().
inline constexpr const char* group_manifest = "quantize recipe=group width=256 rows=4\n";

class PackTest : public ProcessTest {
 protected:
  PackTest() {
    environment_["TILECAST_PACK"] = path_;
    environment_["TILECAST_TUNING_FILE"] = "/dev/null";
  }

  std::string build(const std::string& manifest = group_manifest, const char* target = "emulator",
                    const std::string& tuning = "") const {
    const std::filesystem::path source = root_ / "manifest";
    const std::filesystem::path choices = root_ / "choices";
    write_file(source, manifest);
    write_file(choices, tuning);
    return build_pack({{TILECAST_PACK_SOURCE, source.c_str()},
                       {TILECAST_PACK_TARGET, target},
                       {TILECAST_PACK_TUNING, choices.c_str()}});
  }

  std::filesystem::path path_ = root_ / "kernels.pack";
};

}  // namespace tilecast::test
