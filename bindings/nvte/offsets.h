// Running sums of sizes that are on the device.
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

}  // namespace tilecast::nvte
