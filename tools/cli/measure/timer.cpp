#include "tools/cli/measure/timer.h"

#include <cstring>

#include "tools/cli/formats.h"
#include "tools/cli/measure/clock.h"
#include "tools/cli/measure/driver.h"
#include "tools/cli/terminal.h"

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

constexpr int64_t rotation_bytes = 400'000'000;
constexpr int64_t max_sets = 16384;
constexpr int64_t min_launches = 16;
constexpr int warm_replays = 3;
constexpr int timed_replays = 11;

class GpuTimer final : public Timer {
 public:
  explicit GpuTimer(Device gpu) : stream_(driver::open_stream(gpu.id)) {}

  [[nodiscard]] tilecast_stream stream() const override { return stream_.get(); }

  void copy(void* destination, const void* source, size_t bytes) const override {
    driver::copy(reinterpret_cast<CUdeviceptr>(destination), reinterpret_cast<CUdeviceptr>(source),
                 bytes, stream_.get());
  }

  [[nodiscard]] size_t count_sets(size_t set_bytes) const override {
    const int64_t sets = divide_up(rotation_bytes, static_cast<int64_t>(set_bytes));
    if (sets > max_sets) {
      report("warning", fmt::format("a job of {} may stay in the L2 cache", byte_count(set_bytes)));
    }
    return std::clamp<int64_t>(sets, 2, max_sets);
  }

  [[nodiscard]] double microseconds_per_launch(size_t sets, const Launch& launch) const override {
    const size_t launches = divide_up(min_launches, static_cast<int64_t>(sets)) * sets;
    driver::synchronize_context();
    const auto graph = driver::own(driver::destroy_graph, [&](CUgraph* captured) {
      driver::begin_capture(stream_.get(), CU_STREAM_CAPTURE_MODE_RELAXED);
      for (size_t i = 0; i < launches; ++i) launch(i % sets);
      driver::end_capture(stream_.get(), captured);
    });
    const auto executable = driver::own(driver::destroy_executable, [&](CUgraphExec* made) {
      driver::instantiate(made, graph.get(), 0);
    });
    return replay_milliseconds(executable.get()) * 1e3 / static_cast<double>(launches);
  }

 private:
  double replay_milliseconds(CUgraphExec graph) const {
    std::vector<driver::Owned<CUevent>> events;
    events.reserve(warm_replays + timed_replays);
    for (int i = 0; i < warm_replays + timed_replays; ++i) {
      events.push_back(driver::own(driver::destroy_event, [](CUevent* event) {
        driver::create_event(event, CU_EVENT_DEFAULT);
      }));
    }
    for (const auto& event : events) {
      driver::launch_graph(graph, stream_.get());
      driver::record_event(event.get(), stream_.get());
    }
    driver::synchronize_context();
    std::vector<double> times;
    for (size_t i = warm_replays; i < events.size(); ++i) {
      float milliseconds = 0;
      driver::elapsed_time(&milliseconds, events[i - 1].get(), events[i].get());
      times.push_back(milliseconds);
    }
    return median(times);
  }

  driver::Owned<CUstream> stream_;
};

}  // namespace

std::unique_ptr<Timer> make_timer(Device device) {
  if (device.is_emulator()) return std::make_unique<EmulatorTimer>();
  return std::make_unique<GpuTimer>(device);
}

}  // namespace tilecast::cli
