// Times work on a device: on a GPU as a graph, from a cold L2; on the emulator by the host's clock.
#pragma once

#include <functional>
#include <memory>

#include "runtime/device/device.h"

namespace tilecast::runtime {

/// For one thread. While it lives, that thread's allocations do not disturb others' captures.
class Timer {
 public:
  /// Does the work once, and returns its microseconds. Must not outlive the timer.
  using Replay = std::function<double()>;

  virtual ~Timer() = default;

  [[nodiscard]] virtual tilecast_stream stream() const = 0;
  /// The size of L2, or 0.
  [[nodiscard]] virtual std::size_t cache_bytes() const = 0;
  /// Memory that the device copies to as fast as it can. Must not outlive the timer.
  virtual std::shared_ptr<char> host_memory(std::size_t bytes) = 0;
  /// `enqueue` puts the work on stream().
  virtual Replay record(std::function<void()> enqueue) = 0;
};

std::unique_ptr<Timer> make_timer(Device& device);

bool is_capturing(const DeviceInfo& device, tilecast_stream stream);

}  // namespace tilecast::runtime
