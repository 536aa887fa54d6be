// A C enum may hold any int, so each is checked against the table that describes its members.
#pragma once

#include <array>
#include <cstddef>

#include "runtime/support/error.h"

namespace tilecast::runtime {

template <class Row, std::size_t Size>
constexpr bool has_row(const std::array<Row, Size>& /*table*/, int member) {
  return member >= 0 && static_cast<std::size_t>(member) < Size;
}

/// The row of `table`, which is in the enum's order, for the argument called `name`.
template <class Row, std::size_t Size>
const Row& row_of(const std::array<Row, Size>& table, int member, const char* name) {
  if (!has_row(table, member)) refuse("{} is {}, but must be 0 to {}", name, member, Size - 1);
  return table[member];
}

}  // namespace tilecast::runtime
