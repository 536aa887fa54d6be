#include "tools/cli/measure/timer.h"

#include <cstring>

#include "tools/cli/measure/clock.h"

namespace tilecast::cli {
namespace {

class EmulatorTimer final : public Timer {
 public:
  [[nodiscard]] tilecast_stream stream() const override { return nullptr; }

  void copy(void* destination, const void* source, size_t bytes) const override {
    std::memcpy(destination, source, bytes);
  }

  [[nodiscard]] size_t count_sets(size_t /*set_bytes*/) const override { return 3; }

  [[nodiscard]] double microseconds_per_launch(size_t sets, const Launch& launch) const override {
    std::vector<double> times(sets);
    for (size_t set = 0; set < sets; ++set) times[set] = wall_microseconds([&] { launch(set); });
    return median(times);
  }
};

}  // namespace

std::unique_ptr<Timer> make_emulator_timer() { return std::make_unique<EmulatorTimer>(); }

}  // namespace tilecast::cli
