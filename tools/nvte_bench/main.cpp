// tilecast-nvte-bench [ROWS ...]: times jobs natively and through the ABI, in turns.
#include <string>

#include "tools/cli/measure/clock.h"
#include "tools/cli/measure/timer.h"
#include "tools/cli/terminal.h"
#include "tools/nvte_bench/jobs.h"

namespace tilecast::bench {
namespace {

constexpr int64_t width = 7168;

using Call = std::function<void(size_t set)>;

size_t bytes_of(const Set& set) {
  size_t total = 0;
  for (const std::vector<Twin>* twins : {&set.inputs, &set.outputs}) {
    for (const Twin& twin : *twins) {
      for (const Memory& memory : twin.memories) total += memory.size();
    }
  }
  return total;
}

std::vector<std::string> outputs_of(const Set& set) {
  std::vector<std::string> outputs;
  for (const Twin& twin : set.outputs) {
    for (const Memory& memory : twin.memories) {
      memory.copy_to(outputs.emplace_back(memory.size(), '\0').data(), memory.size());
    }
  }
  return outputs;
}

class Bench {
 public:
  explicit Bench(cli::Device device)
      : device_(device),
        timer_(cli::make_timer(device)),
        stream_(static_cast<cudaStream_t>(timer_->stream())) {}

  void time_jobs(int64_t rows) const {
    cli::print_line(fmt::format("\n{} x {} on {}, in µs\n", rows, width, device_.name()));
    const cli::Table table({fmt::format("{:28}", "Job"), "Native", "Through the ABI", "GB/s",
                            "Host, native", "Host, ABI"});
    for (const Job& job : all_jobs()) {
      std::vector<Set> sets;
      sets.push_back(job.make(rows, width));
      const size_t bytes = bytes_of(sets[0]);
      const size_t count = std::min<size_t>(timer_->count_sets(bytes), 256);
      while (sets.size() < count) sets.push_back(job.make(rows, width));
      const Call abi = [&](size_t set) { sets[set].through_abi(stream_); };
      const Call native = [&](size_t set) { sets[set].natively(stream_); };
      abi(0);
      if (!sets[0].natively) {
        const double time = timer_->microseconds_per_launch(count, abi);
        table.print_row({job.name, "", text(time), rate(bytes, time), "", ""});
        continue;
      }
      native(1);
      wait();
      if (outputs_of(sets[0]) != outputs_of(sets[1]))
        cli::fail("{}: the two results differ", job.name);
      const auto times = in_turns(5, native, abi, [&](const Call& call) {
        return timer_->microseconds_per_launch(count, call);
      });
      const auto host = host_times(count, native, abi);
      table.print_row({job.name, text(times[0]), text(times[1]), rate(bytes, times[1]),
                       text(host[0]), text(host[1])});
    }
  }

 private:
  static std::string text(double microseconds) { return fmt::format("{:.2f}", microseconds); }
  static std::string rate(size_t bytes, double microseconds) {
    return fmt::format("{:.0f}", static_cast<double>(bytes) / microseconds / 1e3);
  }

  void wait() const { check(tilecast_stream_synchronize(device_.id, stream_)); }

  /// The medians of `measure` for each call. They take turns, so that both see the same machine.
  template <class Measure>
  std::array<double, 2> in_turns(int rounds, const Call& first, const Call& second,
                                 Measure measure) const {
    std::array<std::vector<double>, 2> times;
    for (int round = 0; round < (device_.is_emulator() ? 1 : rounds); ++round) {
      times[0].push_back(measure(first));
      times[1].push_back(measure(second));
    }
    return {cli::median(times[0]), cli::median(times[1])};
  }

  std::array<double, 2> host_times(size_t sets, const Call& first, const Call& second) const {
    // Far shorter than the launch queue, so that the host never waits for the GPU.
    const size_t batch = device_.is_emulator() ? 1 : 32;
    return in_turns(51, first, second, [&](const Call& call) {
      const double total = cli::wall_microseconds([&] {
        for (size_t i = 0; i < batch; ++i) call(i % sets);
      });
      wait();
      return total / static_cast<double>(batch);
    });
  }

  cli::Device device_;
  std::unique_ptr<cli::Timer> timer_;
  cudaStream_t stream_;
};

int64_t rows_from(const std::string& text) {
  const bool digits =
      !text.empty() && text.size() < 8 && text.find_first_not_of("0123456789") == text.npos;
  const int64_t rows = digits ? std::stoll(text) : 0;
  if (rows == 0 || rows % 128 != 0) {
    cli::fail("'{}' is not a number of rows; give multiples of 128, such as 16384 2048 128",
              cli::printable(text));
  }
  return rows;
}

}  // namespace
}  // namespace tilecast::bench

int main(int argc, char** argv) try {
  using namespace tilecast;
  std::vector<int64_t> all_rows;
  for (int i = 1; i < argc; ++i) all_rows.push_back(bench::rows_from(argv[i]));
  if (all_rows.empty()) all_rows = {16384, 2048, 128};
  const bench::Bench bench(cli::default_device());
  for (const int64_t rows : all_rows) bench.time_jobs(rows);
} catch (const std::exception& error) {
  tilecast::cli::report("error", error.what());
  return 1;
}
