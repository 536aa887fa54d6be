#include "runtime/support/environment.h"

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cstdlib>
#include <locale>
#include <sstream>

#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

std::string read_variable(const char* name) {
  // These settings choose code to load, so a setuid program must not take them from its caller.
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace

std::string environment_keyword(const char* name) {
  const std::locale& ascii = std::locale::classic();
  return boost::to_lower_copy(boost::trim_copy(read_variable(name), ascii), ascii);
}

bool environment_switch(const char* name) {
  const std::string value = environment_keyword(name);
  if (value == "0" || value == "off" || value == "no" || value == "false") return false;
  if (value.empty() || value == "1" || value == "on" || value == "yes" || value == "true") {
    return true;
  }
  refuse("{} is '{}', but must be 0 or 1", name, value);
}

std::optional<std::filesystem::path> environment_path(const char* name) {
  std::string value = read_variable(name);
  if (value.empty()) return std::nullopt;
  return value;
}

std::vector<std::filesystem::path> environment_paths(const char* name) {
  std::vector<std::filesystem::path> paths;
  std::istringstream list(read_variable(name));
  for (std::string part; std::getline(list, part, ':');) {
    if (!part.empty()) paths.emplace_back(part);
  }
  return paths;
}

std::optional<std::filesystem::path> user_path(const char* variable, const char* xdg_variable,
                                               const char* in_home, const char* name) {
  if (const auto chosen = environment_path(variable)) return absolute(*chosen);
  // The XDG specification says to ignore a relative path.
  if (const auto xdg = environment_path(xdg_variable); xdg && xdg->is_absolute())
    return *xdg / name;
  if (const auto home = environment_path("HOME")) return absolute(*home / in_home / name);
  return std::nullopt;
}

}  // namespace tilecast::runtime
