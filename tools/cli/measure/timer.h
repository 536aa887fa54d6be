// Times work on a device.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "tools/cli/device.h"
#include "tools/cli/operands.h"

namespace tilecast::cli {

class Timer {
 public:
  /// Enqueues the job on stream(), for one set of buffers.
  using Launch = std::function<void(size_t set)>;

  virtual ~Timer() = default;

  [[nodiscard]] virtual tilecast_stream stream() const = 0;
  /// Enqueues a copy within the device.
  virtual void copy(void* destination, const void* source, size_t bytes) const = 0;
  /// How many sets of buffers to rotate over.
  [[nodiscard]] virtual size_t count_sets(size_t set_bytes) const = 0;
  /// Launches each set at least once, and waits. Earlier work on the device is finished first.
  [[nodiscard]] virtual double microseconds_per_launch(size_t sets, const Launch& launch) const = 0;
};

/// On a GPU, rotates buffers past L2, captures many launches in a CUDA graph, and takes the median
/// replay; the GPU's primary context becomes current. On the emulator, goes by the host's clock.
std::unique_ptr<Timer> make_timer(Device device);

struct WarmCall {
  double microseconds;
  /// As many bare launches as the call makes.
  double bare_microseconds;
};

/// The GPU's context must be current. `kernels` is how many the call launches.
WarmCall time_warm_call(Device gpu, const Operands& operands, int64_t kernels,
                        tilecast_stream stream);

}  // namespace tilecast::cli
