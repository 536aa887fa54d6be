// Files of tuning results. Failures throw TILECAST_ERROR_FILE, and name the file.
#pragma once

#include <filesystem>
#include <optional>

#include "runtime/tuning/format.h"

namespace tilecast::runtime {

/// From TILECAST_TUNING_FILE, or else under the user's data directory, if they have one.
const std::optional<std::filesystem::path>& default_tuning_file();

enum class Missing : std::uint8_t { is_empty, is_error };

/// Warns of lines that it cannot use.
std::vector<Choice> read_choices(const std::filesystem::path& path, Missing missing);

/// A file that is missing counts as empty.
std::string read_tuning_for_target(const std::filesystem::path& path, codegen::Target target);

/// Merges `text` into the file, which is made if need be. Readers see all of the change or none,
/// and writers take turns.
void save_tuning(const std::filesystem::path& path, std::string_view text);

}  // namespace tilecast::runtime
