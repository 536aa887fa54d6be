// Tells the files that the commands wrote, which they may replace, from all others.
#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "tools/cli/checkpoint/safetensors.h"
#include "tools/cli/output_file.h"

namespace tilecast::cli {

/// The first `limit` bytes, or all of a shorter file. It may be a pipe.
std::string read_start(const std::filesystem::path& path, std::size_t limit);

/// Fails if the two names lead to one file.
void check_distinct(const std::filesystem::path& input, const std::filesystem::path& output);

/// Lets a pack be replaced.
ReasonToKeep unless_a_pack();

/// Lets a file be replaced that `quantize` made, and that has only tensors of `source`.
ReasonToKeep unless_quantized_from(const Header& source);

/// Lets a file be replaced that has `bytes` already, or is as mark_as_emitted() found it.
ReasonToKeep unless_emitted(std::string_view bytes);

/// Keeps a checksum beside the content, which is other programs' input and so cannot hold it.
void mark_as_emitted(const OutputFile& file, std::string_view bytes);

}  // namespace tilecast::cli
