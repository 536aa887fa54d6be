// Files that are read and written in pieces, at any offset.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "tools/cli/checkpoint/temporary_path.h"
#include "tools/cli/descriptor.h"

namespace tilecast::cli {

/// The folder that holds `path`.
std::filesystem::path folder_of(const std::filesystem::path& path);
/// Makes the names in `folder` last through a power cut, where that can be done.
void sync_folder(const std::filesystem::path& folder);

class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] uint64_t size() const { return size_; }
  void read(uint64_t offset, std::span<std::byte> bytes) const;

 private:
  std::string name_;
  Descriptor file_;
  uint64_t size_ = 0;
};

/// Appears at its path, or replaces what is there, only when commit() succeeds. One at a time.
class OutputFile {
 public:
  /// Reserves `size` bytes, so that a full disk is found before the work and not after it.
  OutputFile(const std::filesystem::path& path, uint64_t size);

  void write(uint64_t offset, std::span<const std::byte> bytes);
  void copy(uint64_t offset, const InputFile& source, uint64_t source_offset, uint64_t bytes);
  void commit();

 private:
  std::string name_;
  std::filesystem::path folder_;
  TemporaryPath temporary_;
  Descriptor file_;
  bool nameless_ = true;
};

}  // namespace tilecast::cli
