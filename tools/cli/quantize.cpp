#include <cmath>

#include "tools/cli/checkpoint/converter.h"
#include "tools/cli/commands.h"
#include "tools/cli/stored_files.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

std::string describe(const RoundTripError& error) {
  return std::isfinite(error.relative()) ? fmt::format("error {:.2f}%", 100 * error.relative())
                                         : "error not finite";
}

void carry_out(const FilePlan& plan, const Converter& converter, OutputFile& output,
               Progress& progress, TensorLog& log) {
  for (const Step& step : plan.steps) {
    if (!step.matrix) {
      converter.copy(step, output, progress);
      log.add(step.source, false, fmt::format("copied: {}", step.why_copied));
      continue;
    }
    const RoundTripError error = converter.quantize(step, output, progress);
    log.add(step.source, true, describe(error));
    if (error.non_finite() != 0) {
      report("warning", fmt::format("tensor '{}' has NaN or Inf in {} of its values; those, and "
                                    "the values that share a scale with them, may be lost",
                                    printable(step.source.name), error.non_finite()));
    }
  }
  // Last, so that no file that a crash leaves behind can be taken for a checkpoint.
  output.write(0, std::as_bytes(std::span(plan.header)));
  output.commit();
}

}  // namespace

void run_quantize_file(const QuantizeOptions& options) {
  const InputFile source(options.source);
  check_distinct(options.source, options.destination);
  const Header header = read_header(source);
  const FilePlan plan = make_plan(header, options);
  OutputFile output(options.destination, plan.output_bytes, CommonPermissions().add(options.source),
                    unless_quantized_from(header));
  Progress progress(source.size());
  const Device device = choose_device();
  print_heading(options, device.name());
  TensorLog log;
  log.expect(header);
  carry_out(plan, Converter(device, options.format, source), output, progress, log);
  log.finish(options.destination, plan.output_bytes, source.size());
}

}  // namespace tilecast::cli
