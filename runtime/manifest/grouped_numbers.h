// Finds the numbers in a manifest that were written with thousands separators.
#pragma once

#include <string>
#include <string_view>

namespace tilecast::runtime {

/// Takes a line with no comment.
void refuse_grouped_numbers(std::string_view line);

/// Makes each of them plainly a list, as it was when a pack was built from `manifest`.
std::string with_plain_lists(std::string_view manifest);

}  // namespace tilecast::runtime
