// A file that is read in pieces, at any offset.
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
  [[nodiscard]] std::string read_text(uint64_t offset, uint64_t bytes) const;

 private:
  std::string name_;
  Descriptor file_;
  uint64_t size_ = 0;
};

}  // namespace tilecast::cli
