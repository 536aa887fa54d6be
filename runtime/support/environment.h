// Settings from the environment. An empty variable counts as unset.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tilecast::runtime {

/// The value in lower case, without the white space round it. Empty if unset.
std::string environment_keyword(const char* name);

/// A setting that is on unless it is 0, off, no or false. Throws on a value that it does not know.
bool environment_switch(const char* name);

std::optional<std::filesystem::path> environment_path(const char* name);

/// The non-empty parts of a list separated by colons.
std::vector<std::filesystem::path> environment_paths(const char* name);

/// The absolute path in `variable`, or else `name` in an XDG folder, whose default is `in_home`.
std::optional<std::filesystem::path> user_path(const char* variable, const char* xdg_variable,
                                               const char* in_home, const char* name);

}  // namespace tilecast::runtime
