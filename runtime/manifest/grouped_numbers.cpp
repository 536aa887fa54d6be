// Finds the numbers in a manifest that were written with thousands separators.
#include <algorithm>
#include <array>
#include <vector>

#include "codegen/spec/spec_text.h"
#include "runtime/manifest/entry.h"
#include "runtime/support/error.h"
#include "runtime/support/thousands.h"

namespace tilecast::runtime {
namespace {

struct GroupedNumber {
  std::string field;
  /// Parts of the line: the number, and the text between spaces that holds it.
  std::string_view number;
  std::string_view list;
};

/// The largest value that a field's digits may stand for. So sms=78,132 is a list.
std::uint64_t largest_value(std::string_view field) {
  static constexpr std::array sizes{"width", "rows",   "tokens",       "n",
                                    "k",     "hidden", "intermediate", "group"};
  return std::ranges::count(sizes, field) != 0 ? codegen::max_elements : 4096;
}

/// Goes by the line as it was typed, since words_of() drops the spaces after commas.
std::vector<GroupedNumber> grouped_numbers(std::string_view line) {
  std::vector<GroupedNumber> found;
  std::string_view name;
  std::string_view previous;
  for (std::string_view piece : codegen::split(line, " \t\v\f")) {
    if (piece.empty()) continue;
    const std::size_t equals = piece.find('=');
    if (equals != piece.npos) name = equals == 0 ? previous : piece.substr(0, equals);
    previous = piece;
    if (equals != piece.npos) piece.remove_prefix(equals + 1);
    // Names such as 128x128 have digits too.
    if (piece.find(',') == piece.npos || piece.find_first_of("xX") != piece.npos) continue;
    const std::vector<std::string> field = codegen::words_of(name);
    if (field.empty()) continue;
    if (const auto number = find_grouped_number(piece, largest_value(field.front()))) {
      found.push_back({field.front(), *number, piece});
    }
  }
  return found;
}

}  // namespace

void refuse_grouped_numbers(std::string_view line) {
  const std::vector<GroupedNumber> found = grouped_numbers(line);
  if (found.empty()) return;
  refuse("in {:.64}, {}", found.front().field, explain_grouped_number(found.front().number));
}

std::string with_plain_lists(std::string_view manifest) {
  std::string text;
  std::size_t copied = 0;
  for (std::size_t start = 0; start < manifest.size();) {
    const std::string_view line =
        manifest.substr(start, manifest.find_first_of("\r\n", start) - start);
    start += line.size() + 1;
    if (line.find(',') == line.npos) continue;
    // A comment, or a program's text, follows these.
    for (const GroupedNumber& each : grouped_numbers(line.substr(0, line.find_first_of("#|")))) {
      const std::size_t at = each.list.data() - manifest.data();
      text.append(manifest.substr(copied, at - copied)).append(spaced_list(each.list));
      copied = at + each.list.size();
    }
  }
  return text.append(manifest.substr(copied));
}

}  // namespace tilecast::runtime
