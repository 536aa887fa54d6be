#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <string_view>

#include "tilecast/status.h"

namespace tilecast::test {

/// The call that returned `status` failed as `expected`, with all of `words` in its message.
inline testing::AssertionResult refused(
    tilecast_status status, std::initializer_list<std::string_view> words,
    tilecast_status expected = TILECAST_ERROR_INVALID_ARGUMENT) {
  if (status == TILECAST_OK) return testing::AssertionFailure() << "the call succeeded";
  const std::string_view message = tilecast_last_error();
  if (status != expected) {
    return testing::AssertionFailure()
           << "the status is " << status << ", not " << expected << ": " << message;
  }
  for (const std::string_view word : words) {
    if (message.find(word) == std::string_view::npos) {
      return testing::AssertionFailure() << "no '" << word << "' in: " << message;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace tilecast::test
