// Counts the calls of operator new.
#pragma once

#include <cstdint>

namespace tilecast::test {

/// By this thread, so far.
int64_t allocations();

/// Whether the library's are counted, which they are not under sanitizers.
bool counts_allocations();

}  // namespace tilecast::test
