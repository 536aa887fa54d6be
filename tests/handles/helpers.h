// What the handle tests share. None of them needs a device.
#pragma once

#include <gtest/gtest.h>

#include <string_view>

#include "tilecast/tilecast.hpp"

namespace tilecast::test::handles {

/// Whether a call returned `expected` and left a message that contains `text`.
inline testing::AssertionResult failed_with(tilecast_status status, tilecast_status expected,
                                            std::string_view text) {
  const std::string_view message = tilecast_last_error();
  if (status == expected && message.find(text) != std::string_view::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "status " << int{status} << ", last error: " << message;
}

inline testing::AssertionResult bad_argument(tilecast_status status, std::string_view text) {
  return failed_with(status, TILECAST_ERROR_INVALID_ARGUMENT, text);
}

inline testing::AssertionResult bad_handle(tilecast_status status, std::string_view text) {
  return failed_with(status, TILECAST_ERROR_INVALID_HANDLE, text);
}

/// The status of a harmless use of `tensor`.
inline tilecast_status probe(tilecast_tensor tensor) {
  int64_t recipe = 0;
  return tilecast_tensor_get_attribute(tensor, TILECAST_TENSOR_RECIPE, &recipe);
}

}  // namespace tilecast::test::handles
