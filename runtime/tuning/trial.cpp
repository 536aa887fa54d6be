#include "runtime/tuning/trial.h"

#include <algorithm>
#include <mutex>
#include <span>

#include "codegen/spec/rounding.h"
#include "runtime/support/log.h"
#include "runtime/tuning/candidates.h"
#include "runtime/tuning/scratch.h"
#include "runtime/tuning/timer.h"

namespace tilecast::runtime {
namespace {

/// A replay is about this long, so that starting it counts for little.
constexpr double replay_microseconds = 1000;
constexpr std::int64_t most_launches = 64;
constexpr double hopeless_slowdown = 1.5;
constexpr std::size_t finalists = 4;
/// A winner is this much faster than the default in three rounds of four.
constexpr double clear_speedup = 1.02;

struct Runner {
  std::size_t candidate;
  Timer::Replay replay;
  std::vector<double> times;
};

double quantile(std::vector<double> values, double share) {
  const auto place =
      values.begin() + static_cast<std::ptrdiff_t>(share * static_cast<double>(values.size()));
  std::ranges::nth_element(values, place);
  return *place;
}

double median_time(const Runner& runner) { return quantile(runner.times, 0.5); }

/// Runners take turns, so that all meet the same clocks. Leaves the fastest behind the default.
void race(std::span<Runner> runners, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < runners.size(); ++turn) {
      Runner& runner = runners[(turn + round) % runners.size()];
      runner.times.push_back(runner.replay());
    }
  }
  std::ranges::sort(runners.subspan(1), {}, median_time);
}

bool is_clearly_faster(const Runner& runner, const Runner& standard) {
  std::vector<double> speedups(runner.times.size());
  std::ranges::transform(standard.times, runner.times, speedups.begin(), std::divides());
  return quantile(speedups, 0.25) > clear_speedup && median_time(runner) < median_time(standard);
}

class Contest {
 public:
  Contest(const Trial& trial, Device& device, std::vector<const Kernel*> kernels)
      : trial_(trial),
        emulated_(device.info().target.is_emulator()),
        kernels_(std::move(kernels)),
        timer_(make_timer(device)),
        scratch_(device, trial.memory, timer_->cache_bytes(), most_launches, timer_->stream()) {}

  Outcome run() {
    std::vector<Runner> runners = right_candidates();
    const std::int64_t launches = count_launches();
    for (Runner& runner : runners) runner.replay = record(runner.candidate, launches);
    race(runners, 1);
    // The slowest would take most of the time.
    const double limit = hopeless_slowdown * median_time(runners[0]);
    std::erase_if(runners, [&](const Runner& runner) { return median_time(runner) > limit; });
    race(runners, emulated_ ? 0 : 2);
    runners.resize(std::min(runners.size(), 1 + finalists));
    for (Runner& runner : runners) runner.times.clear();
    race(runners, emulated_ ? 3 : 21);

    const bool beaten = runners.size() > 1 && is_clearly_faster(runners[1], runners[0]);
    const Runner& winner = runners[beaten ? 1 : 0];
    outcome_.winner = winner.candidate;
    outcome_.default_microseconds = median_time(runners[0]) / static_cast<double>(launches);
    outcome_.best_microseconds = median_time(winner) / static_cast<double>(launches);
    return outcome_;
  }

 private:
  void launch(std::size_t candidate, std::size_t set) const {
    trial_.launch(trial_.candidates[candidate], *kernels_[candidate], scratch_.set(set),
                  timer_->stream());
  }

  HostOutputs compute(std::size_t candidate, char* host) {
    scratch_.spoil_outputs();
    launch(candidate, 0);
    ++outcome_.schedules;
    return scratch_.read_outputs(host);
  }

  std::vector<Runner> right_candidates() {
    const std::size_t bytes = scratch_.output_bytes();
    const std::shared_ptr<char> host = timer_->host_memory(2 * bytes);
    const HostOutputs expected = compute(0, host.get());
    std::vector<Runner> runners{{0, {}, {}}};
    for (std::size_t candidate = 1; candidate < kernels_.size(); ++candidate) {
      if (kernels_[candidate] == nullptr) continue;
      const HostOutputs found = compute(candidate, host.get() + bytes);
      if (const Output* output = first_difference(trial_.memory.outputs, expected, found)) {
        log(LogLevel::warn, "passing over a schedule whose {} is not the default's: {}",
            output->name, kernels_[candidate]->spec_text);
        ++outcome_.wrong;
      } else {
        runners.push_back({candidate, {}, {}});
      }
    }
    return runners;
  }

  [[nodiscard]] Timer::Replay record(std::size_t candidate, std::int64_t launches) const {
    return timer_->record([this, candidate, launches] {
      for (std::int64_t i = 0; i < launches; ++i) launch(candidate, i % scratch_.sets());
    });
  }

  /// Whole turns through the sets, but only one if a second would find them in the cache.
  [[nodiscard]] std::int64_t count_launches() const {
    const std::int64_t sets = scratch_.sets();
    if (emulated_ || !scratch_.overflows_cache()) return sets;
    const double wanted = replay_microseconds / record(0, sets)() * static_cast<double>(sets);
    const auto launches = static_cast<std::int64_t>(std::clamp<double>(wanted, 2, most_launches));
    return codegen::ceil_div(launches, sets) * sets;
  }

  const Trial& trial_;
  bool emulated_;  ///< Its times mean little, and its launches are slow.
  std::vector<const Kernel*> kernels_;
  std::unique_ptr<Timer> timer_;
  Scratch scratch_;
  Outcome outcome_;
};

}  // namespace

Outcome run_trial(const Trial& trial, Device& device, tilecast_stream stream) {
  const Stopwatch watch;
  std::vector<const Kernel*> kernels = build_candidates(device, trial.candidates);
  log(LogLevel::info, "built {} schedules in {:.0f} ms", kernels.size(), watch.milliseconds());
  device.synchronize(stream);
  // Two contests would spoil each other's times.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  return Contest(trial, device, std::move(kernels)).run();
}

}  // namespace tilecast::runtime
