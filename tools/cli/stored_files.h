// The files that users keep, so that no command's output takes the place of one of another kind.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace tilecast::cli {

enum class FileKind : std::uint8_t { pack, tuning, manifest, checkpoint, other };

/// The first `limit` bytes, or all of a shorter file. It may be a pipe.
std::string read_start(const std::filesystem::path& path, std::size_t limit);

/// Fails if `output` is a file with content, and that is not of the kind which will be `written`.
void check_replaceable(const std::filesystem::path& output, FileKind written);

/// Fails if the two names lead to one file.
void check_distinct(const std::filesystem::path& input, const std::filesystem::path& output);

}  // namespace tilecast::cli
