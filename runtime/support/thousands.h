// Commas make lists, but people also put them into numbers. The command uses this too.
#pragma once

#include <fmt/format.h>

#include <bit>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include "codegen/spec/scanning.h"

namespace tilecast::runtime {

/// Whether `text`, which is digits and commas, may well be one size of at most `most`.
///
/// Sizes are round in binary, so 7,168 and 16,384 give themselves away: their digits together have
/// more factors of two than the last three. `is_whole_list` says that `text` has no neighbours in
/// its list, and then less is enough.
inline bool looks_like_one_number(std::string_view text, std::uint64_t most, bool is_whole_list) {
  const std::string_view start = codegen::take_until(text, ',');
  std::uint64_t first = 0;
  if (start.size() > 3 || text.empty() || !codegen::read_whole_number(start, first)) return false;
  const bool is_pair = text.size() == 3;
  std::uint64_t joined = first;
  std::uint64_t last = 0;
  bool powers_of_two = true;
  while (!text.empty()) {
    const std::string_view group = codegen::take_until(text, ',');
    if (group.size() != 3 || !codegen::read_whole_number(group, last)) return false;
    if (group.starts_with('0')) return true;
    if (joined > most / 1000) return false;
    joined = joined * 1000 + last;
    powers_of_two = powers_of_two && std::has_single_bit(last);
  }
  if (powers_of_two || joined > most) return false;
  // Many a list of three would pass for millions.
  if (!is_pair) return std::countr_zero(joined) >= 16;
  const bool rounder = std::countr_zero(joined) > std::countr_zero(last);
  if (!is_whole_list) return rounder && first < 100 && joined % 64 == 0;
  // As in 1,500 and 50,257, but not in 64,130 and 100,200.
  return rounder || (first < 100 && first % 16 != 0);
}

/// The part of a list with no spaces, such as "4096,7,168" or "1..16,384", that looks like a
/// number.
inline std::optional<std::string_view> find_grouped_number(
    std::string_view list, std::uint64_t most = std::numeric_limits<std::int64_t>::max()) {
  constexpr const char* number_characters = "0123456789,";
  for (std::size_t at = 0; (at = list.find_first_of("0123456789", at)) != list.npos;) {
    std::string_view run = list.substr(at, list.find_first_not_of(number_characters, at) - at);
    at += run.size();
    if (run.ends_with(',')) run.remove_suffix(1);
    if (looks_like_one_number(run, most, true)) return run;
    for (std::size_t comma = 0; (comma = run.find(',')) != run.npos; run.remove_prefix(comma + 1)) {
      const std::string_view pair = run.substr(0, run.find(',', comma + 1));
      if (looks_like_one_number(pair, most, false)) return pair;
    }
  }
  return std::nullopt;
}

/// `text` with a space after each comma, which is a list whatever its numbers.
inline std::string spaced_list(std::string_view text) {
  std::string list;
  for (const char c : text) list += c == ',' ? std::string_view(", ") : std::string_view(&c, 1);
  return list;
}

inline std::string explain_grouped_number(std::string_view number) {
  std::string digits(number);
  std::erase(digits, ',');
  // No list has numbers that start with 0.
  const std::string as_list =
      number.find(",0") != number.npos
          ? ""
          : fmt::format(", or '{}', with the space, for the list", spaced_list(number));
  return fmt::format(
      "'{}' looks like a number with a thousands separator, but commas make a list; write {} for "
      "one number{}",
      number, digits, as_list);
}

}  // namespace tilecast::runtime
