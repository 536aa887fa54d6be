// Errors travel inside the library as exceptions, and become status codes at the C API.
#pragma once

#include <fmt/format.h>

#include <array>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>

#include "tilecast/status.h"

namespace tilecast::runtime {

struct Error : std::runtime_error {
  Error(tilecast_status code, const std::string& message) : runtime_error(message), status(code) {}
  tilecast_status status;
};

template <class... Args>
[[noreturn, gnu::cold]] void fail(tilecast_status status, fmt::format_string<Args...> format,
                                  Args&&... args) {
  throw Error(status, fmt::format(format, std::forward<Args>(args)...));
}

/// Refuses a bad argument. The message names it, what was found and what would work.
template <class... Args>
[[noreturn, gnu::cold]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(TILECAST_ERROR_INVALID_ARGUMENT, format, std::forward<Args>(args)...);
}

/// Makes "`call`: reason" of the exception being handled this thread's last error.
tilecast_status report_current_exception(const char* call) noexcept;

/// This thread's last error; empty if it has had none.
const char* last_error() noexcept;

/// Runs the body of the C function `call`.
template <class Body>
tilecast_status guard(const char* call, Body&& body) noexcept {
  try {
    std::forward<Body>(body)();
    return TILECAST_OK;
  } catch (...) {
    return report_current_exception(call);
  }
}

/// Dereferences a pointer argument of the C API.
template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse("{} is null", name);
  return *pointer;
}

/// The caller's array, which may be null if it is empty.
template <class T>
std::span<T> array_of(T* first, std::size_t count, const char* name) {
  return count == 0 ? std::span<T>() : std::span(&required(first, name), count);
}

/// A C enum may hold any int, so each is checked against the table that describes its members.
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
