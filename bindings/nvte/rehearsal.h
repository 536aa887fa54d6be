// Checking native calls without running them, so that a call made of several is refused whole.
#pragma once

#include <cstddef>

#include "bindings/preparing.h"

namespace tilecast::nvte {

/// Calls `step(i)` for each i below `count`, unless any would be refused. A step must itself refuse
/// before it launches, so the first needs no rehearsal.
template <class Step>
void all_or_none(std::size_t count, Step step) {
  if (count > 1) {
    const Preparing preparing;
    for (std::size_t i = 1; i < count; ++i) step(i);
  }
  for (std::size_t i = 0; i < count; ++i) step(i);
}

}  // namespace tilecast::nvte
