// A file that is complete or absent, and that takes the place of no file of the user's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>

#include "tools/cli/checkpoint/input_file.h"
#include "tools/cli/checkpoint/temporary_path.h"
#include "tools/cli/descriptor.h"
#include "tools/cli/permissions.h"

namespace tilecast::cli {

/// The folder that holds `path`.
std::filesystem::path folder_of(const std::filesystem::path& path);
/// Makes the names in `folder` last through a power cut, where that can be done.
void sync_folder(const std::filesystem::path& folder);
/// False if something has the name `to`.
bool rename_unless_taken(const std::filesystem::path& from, const std::filesystem::path& to);

/// Gives the reason to keep a file that has content, to follow "exists and", or else nothing.
using ReasonToKeep = std::function<std::string(const std::filesystem::path&)>;

/// Appears at its path, or at the end of the links there, when commit() succeeds. One at a time.
class OutputFile {
 public:
  /// Reserves `size` bytes, so that a full disk is found before the work and not after it.
  /// `reason_to_keep` is asked now and again by commit(). Without it, every file is kept.
  OutputFile(const std::filesystem::path& path, uint64_t size, CommonPermissions inputs,
             ReasonToKeep reason_to_keep = {});

  [[nodiscard]] int descriptor() const { return file_.get(); }
  void write(uint64_t offset, std::span<const std::byte> bytes);
  void copy(uint64_t offset, const InputFile& source, uint64_t source_offset, uint64_t bytes);
  void commit();

 private:
  void check_replaceable() const;

  std::string name_;
  ReasonToKeep reason_to_keep_;
  std::filesystem::path target_;
  mode_t mode_ = 0;
  /// Absent while the file has no name.
  std::optional<Staging> staging_;
  Descriptor file_;
};

}  // namespace tilecast::cli
