// Sizes that are on the device: their running sums, and their check.
#pragma once

#include "bindings/nvte/abi.h"
#include "bindings/nvte/native.h"

namespace tilecast::nvte {

/// Its matrices are rows of INT32 or INT64.
struct RunningSums {
  Matrix sizes;
  /// With one more entry than `sizes`, it starts with 0.
  Matrix offsets;
  std::int64_t stride = 1;
  Matrix widths = {};   ///< A stride for each size.
  bool counts = false;  ///< Takes each size above 0 as 1.

  void run(cudaStream_t stream) const;
};

/// Traps, as the original does, if members with block scales are not whole tiles: callers leave no
/// room for such a member's scales, so a native kernel may skip it. Those kernels stay inside their
/// buffers, so this can follow them, and a refused call still launches nothing.
void check_on_device(const Members& members, cudaStream_t stream);

}  // namespace tilecast::nvte
