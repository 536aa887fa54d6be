#include <algorithm>

#include "tilecast/tilecast.hpp"
#include "tools/cli/commands.h"
#include "tools/cli/device.h"
#include "tools/cli/measure/clock.h"
#include "tools/cli/measure/first_call.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

constexpr int64_t width = 7168;
constexpr tilecast_dtype input = TILECAST_DTYPE_BF16;

std::string target_for(Device device) {
  const int64_t capability =
      device.is_emulator() ? 90 : device.attribute(TILECAST_DEVICE_COMPUTE_CAPABILITY);
  return fmt::format("sm_{}{}", capability, capability == 90 ? "a" : "");
}

std::string spec_for(std::string_view fields, const std::string& target) {
  return fmt::format("quantize {} in={} width={} target={}", fields, dtype_info(input).name, width,
                     target);
}

std::string count_lines(const std::string& text) {
  return std::to_string(std::ranges::count(text, '\n'));
}

void show_program(const std::string& target) {
  // The shortest program, which fits on a screen.
  const std::string spec = spec_for("recipe=tensor scale=given", target);
  print_line("1. A kernel starts as one line, from which the generator makes a tile program.\n");
  print_line(fmt::format("$ tilecast emit {} --stage tile", spec));
  print_line(emit(spec, TILECAST_STAGE_TILE_IR));
}

void show_compilation(Device device, const std::string& target) {
  const bool has_nvrtc = device.attribute(TILECAST_DEVICE_NVRTC_VERSION) != 0;
  print_line(
      fmt::format("2. Programs are lowered to CUDA, and NVRTC compiles that for {}.\n", target));
  if (!has_nvrtc) report("warning", "NVRTC was not found, so this step stops at CUDA source");
  const Table table({"Format", "Lines of CUDA", "Generate, ms", "With NVRTC, ms", "Cubin size"});
  for (const Format& format : formats()) {
    const std::string spec =
        spec_for(fmt::format("recipe={} out={}{}", format.spec_name, format.output.name,
                             format.has_one_scale() ? " scale=current" : ""),
                 target);
    std::string output;
    const auto milliseconds_to = [&](tilecast_stage stage) {
      return fmt::format("{:.1f}", wall_microseconds([&] { output = emit(spec, stage); }) / 1e3);
    };
    const std::string generate = milliseconds_to(TILECAST_STAGE_CUDA);
    const std::string lines = count_lines(output);
    const std::string compile = has_nvrtc ? milliseconds_to(TILECAST_STAGE_CUBIN) : "-";
    table.print_row({std::string(format.name), lines, generate, compile,
                     has_nvrtc ? byte_count(output.size()) : "-"});
  }
}

void show_runs(Device device) {
  print_line(
      fmt::format("\n3. Each runs on {}, on {} x {} random values: in a process with an "
                  "empty cache,\n   then in a second that finds the kernels on disk.\n",
                  device.name(), first_call_rows, width));
  show_progress("compiling and running...");
  const std::vector<Format> shown = formats();
  const std::vector<ColdAndCached> calls = time_first_calls(shown, dtype_info(input), width);
  const Table table({"Format", "Kernels", "Cold call, ms", "Cached call, ms", "Relative error"});
  for (size_t i = 0; i < calls.size(); ++i) {
    const auto& [cold, cached] = calls[i];
    table.print_row({std::string(shown[i].name), std::to_string(cold.kernels()),
                     fmt::format("{:.1f}", cold.milliseconds),
                     fmt::format("{:.2f}", cached.milliseconds),
                     fmt::format("{:.2f}%", 100 * cached.relative_error)});
  }
  print_line("\nChecked: every value, dequantized again, is within rounding of the input.");
  if (device.is_emulator()) {
    print_line(
        "The emulator builds the same kernels with the host's compiler and runs them on the "
        "CPU,\nso the times of step 3 say nothing about a GPU.");
  }
}

}  // namespace

void run_demo() {
  const Device device = choose_device();
  const std::string target = target_for(device);
  try {
    show_program(target);
    show_compilation(device, target);
  } catch (const Error& error) {
    // The pack-only library can still run kernels.
    if (error.status() != TILECAST_ERROR_UNSUPPORTED) throw;
    report("warning", fmt::format("skipping to step 3: {}", error.what()));
  }
  show_runs(device);
}

}  // namespace tilecast::cli
