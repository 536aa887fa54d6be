#include "tools/cli/measure/first_call.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/support/work_folder.h"
#include "tools/cli/measure/clock.h"
#include "tools/cli/operands.h"
#include "tools/cli/subprocess.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FirstCall, context_milliseconds, milliseconds, compiles,
                                   disk_hits, pack_hits, relative_error)

namespace {

int64_t read_counter(tilecast_counter counter) {
  int64_t value = 0;
  check(tilecast_get_counter(counter, &value));
  return value;
}

FirstCall time_call(Device device, const Format& format, const HostMatrix& values) {
  Operands operands(device, format, values.shape);
  operands.load(values);
  const int64_t compiles = read_counter(TILECAST_COUNTER_COMPILES);
  const int64_t disk_hits = read_counter(TILECAST_COUNTER_DISK_HITS);
  const int64_t pack_hits = read_counter(TILECAST_COUNTER_PACK_HITS);
  const double microseconds = wall_microseconds([&] {
    operands.quantize();
    check(tilecast_stream_synchronize(device.id, nullptr));
  });
  return {.milliseconds = microseconds / 1e3,
          .compiles = read_counter(TILECAST_COUNTER_COMPILES) - compiles,
          .disk_hits = read_counter(TILECAST_COUNTER_DISK_HITS) - disk_hits,
          .pack_hits = read_counter(TILECAST_COUNTER_PACK_HITS) - pack_hits,
          .relative_error = operands.verify(values)};
}

/// Runs this program again, and gives its standard output.
std::string run_self(std::vector<std::string> arguments, const std::vector<std::string>& settings) {
  arguments.insert(arguments.begin(), std::filesystem::read_symlink("/proc/self/exe"));
  Subprocess child(std::move(arguments), settings);
  std::string output;
  while (const auto line = child.read_line()) output += *line + '\n';
  if (const auto failure = child.wait()) fail("the measuring process {}", *failure);
  return output;
}

}  // namespace

void run_first_calls(std::span<const Format> jobs, const InputType& type, int64_t width) {
  Device device{};
  const double context_microseconds = wall_microseconds([&] {
    device = default_device();
    const Memory creates_the_context(1, device.id);
  });
  const HostMatrix values = random_matrix({type.dtype, first_call_rows, width});
  std::vector<FirstCall> calls;
  for (const Format& format : jobs) {
    calls.push_back(time_call(device, format, values));
    calls.back().context_milliseconds = context_microseconds / 1e3;
  }
  print_line(nlohmann::json(calls).dump());
}

std::vector<ColdAndCached> time_first_calls(std::span<const Format> jobs, const InputType& type,
                                            int64_t width) {
  std::vector<std::string> arguments{first_call_command,     "--dtype",
                                     std::string(type.name), "--widths",
                                     std::to_string(width),  "--formats"};
  for (const Format& format : jobs) arguments.emplace_back(format.name);
  std::ranges::copy(jobs.front().group_options(), std::back_inserter(arguments));
  const runtime::WorkFolder cache(absolute(std::filesystem::temp_directory_path()));
  // NVRTC has a cache of its own, which would make a cold compile look fast.
  const std::vector<std::string> settings{"TILECAST_CACHE_DIR=" + cache.path().native(),
                                          "CUDA_CACHE_DISABLE=1"};
  const std::vector<FirstCall> cold = nlohmann::json::parse(run_self(arguments, settings));
  const std::vector<FirstCall> cached = nlohmann::json::parse(run_self(arguments, settings));

  std::vector<ColdAndCached> calls;
  for (size_t i = 0; i < jobs.size(); ++i) {
    if (cold.at(i).kernels() == 0) fail("the cold call of {} found no new kernel", jobs[i].name);
    if (cached.at(i).compiles != 0) {
      fail("{} was compiled again: the cache in {} did not keep it", jobs[i].name,
           cache.path().native());
    }
    calls.push_back({cold[i], cached[i]});
  }
  if (std::ranges::any_of(cold, &FirstCall::pack_hits)) {
    report("note", "first calls took kernels from TILECAST_PACK, and did not compile those");
  }
  return calls;
}

}  // namespace tilecast::cli
