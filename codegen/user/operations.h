// The operations that users' programs may contain.
#pragma once

#include <string_view>

namespace tilecast::codegen {

struct UserOperation {
  std::string_view name;
  /// The device primitive that replaces it, if the passes do not lower it or if C leaves some of
  /// its cases undefined. A comparison's is followed by its predicate.
  std::string_view primitive = {};
  bool takes_i1 = false;
};

/// Null if programs cannot use it.
const UserOperation* find_operation(std::string_view name);

}  // namespace tilecast::codegen
