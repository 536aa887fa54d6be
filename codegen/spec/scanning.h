// What the parsers of specs, manifests, packs and tuning results share.
#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <memory>
#include <string_view>

namespace tilecast::codegen {

/// Whether all of `text` is a number that `value` can hold.
bool read_whole_number(std::string_view text, std::integral auto& value, int base = 10) {
  const char* end = std::to_address(text.end());
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), end, value, base);
  return error == std::errc() && stop == end;
}

/// Removes from `text` its first `separator` and what comes before, and returns the latter.
inline std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view first = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(first.size() + 1, text.size()));
  return first;
}

}  // namespace tilecast::codegen
