// What a warm call costs the host, beside the least that the driver allows.
#pragma once

#include "tools/cli/operands.h"

namespace tilecast::cli {

struct WarmCall {
  double microseconds;
  /// As many bare launches as the call makes.
  double bare_microseconds;
};

/// The GPU's context must be current. `kernels` is how many the call launches.
WarmCall time_warm_call(Device gpu, const Operands& operands, int64_t kernels,
                        tilecast_stream stream);

}  // namespace tilecast::cli
