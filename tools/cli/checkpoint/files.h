// Files that are read and written in pieces, at any offset.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "tools/cli/descriptor.h"

namespace tilecast::cli {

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
  void commit();

 private:
  /// A name beside the output, which is removed at the end or by a fatal signal.
  class TemporaryName {
   public:
    explicit TemporaryName(const std::filesystem::path& folder);
    TemporaryName(const TemporaryName&) = delete;
    TemporaryName& operator=(const TemporaryName&) = delete;
    ~TemporaryName();

    [[nodiscard]] const char* c_str() const { return path_.c_str(); }

   private:
    std::string path_;
  };

  std::string name_;
  std::filesystem::path folder_;
  TemporaryName temporary_;
  Descriptor file_;
  bool nameless_ = true;
};

}  // namespace tilecast::cli
