#pragma once

#include <string>
#include <vector>

namespace tilecast::cli {

/// Runs this program again and gives its standard output. `settings` are NAME=VALUE entries that
/// override the environment. Throws unless it exits with 0.
std::string run_self(std::vector<std::string> arguments, std::vector<std::string> settings);

}  // namespace tilecast::cli
