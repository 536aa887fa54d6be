#include <optional>

#include "tools/cli/commands.h"
#include "tools/cli/measure/first_call.h"
#include "tools/cli/measure/timer.h"
#include "tools/cli/operands.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

constexpr MatrixShape copy_rate_shape{TILECAST_DTYPE_BF16, 16384, 7168};

struct Timing {
  double microseconds;
  size_t bytes;  ///< The least that the job must read and write.

  [[nodiscard]] double gigabytes_per_second() const { return bytes / microseconds / 1e3; }
};

Timing time_copy(Device device, const Timer& timer, const HostMatrix& values) {
  const size_t bytes = values.bytes.size();
  const size_t sets = timer.count_sets(2 * bytes);
  std::vector<Memory> sources;
  std::vector<Memory> copies;
  for (size_t set = 0; set < sets; ++set) {
    const void* origin = set == 0 ? values.bytes.data() : sources.front().data();
    sources.emplace_back(bytes, device.id).copy_from(origin, bytes);
    copies.emplace_back(bytes, device.id).fill(0xFF);
  }
  const double microseconds = timer.microseconds_per_launch(
      sets, [&](size_t set) { timer.copy(copies[set].data(), sources[set].data(), bytes); });
  return {microseconds, 2 * bytes};
}

Timing time_format(Device device, const Timer& timer, const Format& format,
                   const HostMatrix& values) {
  std::vector<Operands> sets;
  Operands& first = sets.emplace_back(device, format, values.shape);
  first.load(values);
  first.quantize();
  first.verify(values);

  const size_t read = values.bytes.size();
  const size_t written = first.codes().size() + first.scales().size() + first.zero_points().size();
  for (const size_t count = timer.count_sets(read + written); sets.size() < count;) {
    sets.emplace_back(device, format, values.shape);
    sets.back().load(sets.front());
  }
  const double microseconds = timer.microseconds_per_launch(
      sets.size(), [&](size_t set) { sets[set].quantize(timer.stream()); });
  return {microseconds, (format.needs_tensor_amax() ? 2 : 1) * read + written};
}

void print_throughput(Device device, const Timer& timer, const BenchOptions& options) {
  std::optional<double> copy_rate;
  std::vector<std::string> titles{"Job", "   Rows", "  Width", "  Time, µs", "   GB/s"};
  if (!device.is_emulator()) {
    copy_rate = time_copy(device, timer, random_matrix(copy_rate_shape)).gigabytes_per_second();
    print_line(fmt::format("Copy rate ({} x {} BF16, reads plus writes): {:.0f} GB/s.",
                           copy_rate_shape.rows, copy_rate_shape.width, *copy_rate));
    titles.emplace_back("Share of copy rate");
  }
  print_line();
  const Table table(titles);
  const auto print = [&](std::string_view job, const MatrixShape& shape, const Timing& timing) {
    const double rate = timing.gigabytes_per_second();
    std::vector<std::string> cells{
        std::string(job), std::to_string(shape.rows), std::to_string(shape.width),
        fmt::format("{:.2f}", timing.microseconds), fmt::format("{:.2f}", rate)};
    if (copy_rate) cells.push_back(fmt::format("{:.1f}%", 100 * rate / *copy_rate));
    table.print_row(cells);
  };
  for (const int64_t rows : options.rows) {
    for (const int64_t width : options.widths) {
      const HostMatrix values = random_matrix({options.type.dtype, rows, width});
      print("device copy", values.shape, time_copy(device, timer, values));
      for (const Format& format : options.formats) {
        if (!format.fits(width)) continue;
        print(format.name, values.shape, time_format(device, timer, format, values));
      }
    }
  }
}

void print_call_costs(Device device, const Timer& timer, const BenchOptions& options) {
  const MatrixShape shape{options.type.dtype, first_call_rows, options.widths.front()};
  print_line(fmt::format("\nHost time of a call at {} x {}; each first call is in a new process.\n",
                         shape.rows, shape.width));
  std::vector<std::string> titles{"Format", "Kernels", "First call, ms", "From disk cache, ms"};
  if (!device.is_emulator()) {
    titles.insert(titles.end(), {"CUDA context, ms", "Warm call, µs", "Bare launches, µs"});
  }
  const Table table(titles);
  for (const Format& format : options.formats) {
    if (!format.fits(shape.width)) continue;
    const auto [cold, cached] = time_first_calls({&format, 1}, options.type, shape.width).front();
    std::vector<std::string> cells{std::string(format.name), std::to_string(cold.kernels()),
                                   fmt::format("{:.1f}", cold.milliseconds),
                                   fmt::format("{:.2f}", cached.milliseconds)};
    if (!device.is_emulator()) {
      Operands operands(device, format, shape);
      operands.load(random_matrix(shape));
      const WarmCall warm = time_warm_call(device, operands, cold.kernels(), timer.stream());
      cells.insert(cells.end(), {fmt::format("{:.0f}", cached.context_milliseconds),
                                 fmt::format("{:.2f}", warm.microseconds),
                                 fmt::format("{:.2f}", warm.bare_microseconds)});
    }
    table.print_row(cells);
  }
}

void refuse_oversized(const BenchOptions& options) {
  // The check holds the input and its FP32 round trip on the host.
  constexpr int64_t max_elements = int64_t{1} << 30;
  const int64_t rows = std::max(std::ranges::max(options.rows), first_call_rows);
  const int64_t width = std::ranges::max(options.widths);
  if (rows > max_elements / width) {
    fail("{} x {} is over the limit of {} elements", rows, width, max_elements);
  }
}

void note_odd_widths(const BenchOptions& options) {
  for (const Format& format : options.formats) {
    for (const int64_t width : options.widths) {
      if (format.fits(width)) continue;
      report("note",
             fmt::format("{} needs an even width, and is left out at {}", format.name, width));
    }
  }
}

}  // namespace

void run_bench(BenchOptions options) {
  const Device device = choose_device();
  const bool emulated = device.is_emulator();
  if (options.widths.empty()) options.widths = {emulated ? 1024 : copy_rate_shape.width};
  if (options.rows.empty()) {
    options.rows = emulated ? std::vector<int64_t>{128} : std::vector<int64_t>{128, 2048, 16384};
  }
  refuse_oversized(options);
  note_odd_widths(options);

  print_line(fmt::format("Quantizing {} on {}.", options.type.name, device.name()));
  if (emulated) print_line("These are wall-clock times on the CPU, and say nothing about a GPU.");
  const auto timer = make_timer(device);
  print_throughput(device, *timer, options);
  print_call_costs(device, *timer, options);
}

}  // namespace tilecast::cli
