// Failures leave the ABI as std::runtime_error, with the name of the call in front.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string_view>

#include "tilecast/status.h"

namespace tilecast::nvte {

template <class... Arguments>
[[noreturn, gnu::cold]] void refuse(fmt::format_string<Arguments...> format,
                                    Arguments&&... arguments) {
  throw std::runtime_error(fmt::format(format, std::forward<Arguments>(arguments)...));
}

/// For what the original runs only on Blackwell, and tilecast has no kernel for.
[[noreturn]] inline void refuse_blackwell(std::string_view what) {
  refuse("{} is not implemented; in Transformer Engine it needs Blackwell", what);
}

inline void check(tilecast_status status) {
  if (status != TILECAST_OK) throw std::runtime_error(tilecast_last_error());
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) refuse("{} is null", name);
  return *pointer;
}

/// Runs the body of the exported function `call`.
template <class Body>
auto guard(const char* call, Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    refuse("{}: {}", call, error.what());
  }
}

}  // namespace tilecast::nvte
