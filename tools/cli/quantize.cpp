#include <algorithm>
#include <cmath>

#include "tools/cli/checkpoint/converter.h"
#include "tools/cli/commands.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

/// Prints a line for each tensor, in columns.
class TensorLog {
 public:
  explicit TensorLog(const std::vector<Step>& steps) : total_(std::to_string(steps.size())) {
    for (const Step& step : steps) {
      name_width_ = std::max(name_width_, printable(step.source.name).size());
      type_width_ = std::max(type_width_, step.source.describe().size());
    }
  }

  void add(const StoredTensor& tensor, std::string_view outcome) {
    print_line(fmt::format("[{:{}}/{}] {:{}}  {:{}}  {}", ++count_, total_.size(), total_,
                           printable(tensor.name), std::min(name_width_, widest_column),
                           tensor.describe(), std::min(type_width_, widest_column), outcome));
  }

 private:
  static constexpr size_t widest_column = 64;

  std::string total_;
  size_t count_ = 0;
  size_t name_width_ = 1;
  size_t type_width_ = 1;
};

std::string describe(const RoundTripError& error) {
  return std::isfinite(error.relative()) ? fmt::format("error {:.2f}%", 100 * error.relative())
                                         : "error not finite";
}

}  // namespace

void run_quantize(const QuantizeOptions& options) {
  const InputFile source(options.source);
  if (std::error_code absent; equivalent(options.source, options.destination, absent)) {
    fail("{} and {} are the same file; give another name for the output", source.name(),
         options.destination.native());
  }
  const Plan plan = make_plan(read_header(source), options);
  OutputFile output(options.destination, plan.output_bytes);
  const Device device = choose_device();
  print_line(
      fmt::format("Quantizing {} to {} on {}", source.name(), options.format.name, device.name()));

  Converter converter(device, options.format, source, output);
  TensorLog log(plan.steps);
  size_t quantized = 0;
  for (const Step& step : plan.steps) {
    if (!step.matrix) {
      converter.copy(step);
      log.add(step.source, fmt::format("copied: {}", step.why_copied));
      continue;
    }
    const RoundTripError error = converter.quantize(step);
    ++quantized;
    log.add(step.source, describe(error));
    if (error.non_finite() != 0) {
      report("warning", fmt::format("tensor '{}' has NaN or Inf in {} of its values; those, and "
                                    "the values that share a scale with an Inf, may be lost",
                                    printable(step.source.name), error.non_finite()));
    }
  }
  // Last, so that no file that a crash leaves behind can be taken for a checkpoint.
  output.write(0, std::as_bytes(std::span(plan.header)));
  output.commit();
  print_line(fmt::format("Wrote {}: {} quantized, {} copied, {} from {}",
                         options.destination.native(), quantized, plan.steps.size() - quantized,
                         byte_count(plan.output_bytes), byte_count(source.size())));
}

}  // namespace tilecast::cli
