// Another library's kernel that uses dependent launch as eagerly as CUDA's rule allows.
#pragma once

#include <functional>

#include "tests/support/device.h"

namespace tilecast::test {

bool has_dependent_launch();

/// Runs `call` between launches of such a kernel, on a stream and in a graph. The kernel lets the
/// call start long before it has written `input`. After the call it waits, and at once overwrites
/// `input` and takes `output`, which must be what the call gives alone. Both are dense.
testing::AssertionResult keeps_order_with_neighbours(
    const Buffer& input, const Buffer& output, const std::function<void(tilecast_stream)>& call);

}  // namespace tilecast::test

#define TILECAST_SKIP_WITHOUT_DEPENDENT_LAUNCH() \
  if (!::tilecast::test::has_dependent_launch()) \
  GTEST_SKIP() << "needs a GPU with dependent "  \
                  "launch"
