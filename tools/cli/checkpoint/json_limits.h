// JSON from a file is checked before it is made a tree, which can take 30 times the text's room.
#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>

namespace tilecast::cli {

struct JsonLimits {
  size_t depth;
  /// A tree would hide all but one of them.
  bool refuses_repeated_keys;
};

/// The object in `text`. An error starts with `subject`.
nlohmann::json parse_object_within(const JsonLimits& limits, const std::string& text,
                                   const std::string& subject);

}  // namespace tilecast::cli
