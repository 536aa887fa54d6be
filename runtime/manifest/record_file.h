// A manifest that many threads and processes add to.
#pragma once

#include <filesystem>
#include <span>
#include <string>

namespace tilecast::runtime {

/// Appends those of `lines` that the file lacks, whole or not at all, and creates it if need be.
/// With `check`, refuses a file that is no manifest of this release. Throws on any failure.
void append_new_lines(const std::filesystem::path& path, std::span<const std::string> lines,
                      bool check);

}  // namespace tilecast::runtime
