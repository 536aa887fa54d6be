// Quantizes a safetensors file: carries out the steps of its plan, a chunk at a time.
#include <algorithm>
#include <cmath>

#include "tools/cli/checkpoint/input_file.h"
#include "tools/cli/checkpoint/plan.h"
#include "tools/cli/checkpoint/progress.h"
#include "tools/cli/commands.h"
#include "tools/cli/operands.h"
#include "tools/cli/output_file.h"
#include "tools/cli/stored_files.h"
#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

constexpr int64_t chunk_elements = int64_t{1} << 22;

void append(OutputFile& output, uint64_t& offset, const Memory& memory) {
  std::vector<std::byte> bytes(memory.size());
  memory.copy_to(bytes.data(), bytes.size());
  output.write(offset, bytes);
  offset += bytes.size();
}

/// Calls `visit(values, operands)` on each chunk of the step's matrix, loaded on the device.
void for_each_chunk(const Step& step, const InputFile& source, Device device, const Format& format,
                    const auto& visit) {
  const MatrixShape& matrix = *step.matrix;
  // Chunks end where blocks do, so the scales of one simply follow those of the last.
  const int64_t band_rows = format.band_rows();
  const int64_t chunk_rows =
      std::max<int64_t>(chunk_elements / matrix.width / band_rows, 1) * band_rows;
  uint64_t offset = step.source.offset;
  for (int64_t row = 0; row < matrix.rows; row += chunk_rows) {
    HostMatrix values({matrix.dtype, std::min(chunk_rows, matrix.rows - row), matrix.width});
    source.read(offset, values.bytes);
    offset += values.bytes.size();
    Operands operands(device, format, values.shape);
    operands.load(values);
    visit(values, operands);
  }
}

RoundTripError quantize_tensor(const Step& step, const InputFile& source, Device device,
                               const Format& format, OutputFile& output, Progress& progress) {
  float amax = 0;
  if (format.needs_tensor_amax()) {
    for_each_chunk(step, source, device, format, [&](const HostMatrix&, Operands& operands) {
      amax = std::max(amax, operands.compute_amax());
    });
  }
  if (step.amax) output.write(step.amax->offset, std::as_bytes(std::span(&amax, 1)));
  RoundTripError error(format.least_magnitude());
  uint64_t codes_offset = step.output.offset;
  uint64_t scales_offset = step.scales.offset;
  uint64_t zero_points_offset = step.zero_points ? step.zero_points->offset : 0;
  for_each_chunk(step, source, device, format, [&](const HostMatrix& values, Operands& operands) {
    if (format.needs_tensor_amax()) operands.use_tensor_amax(amax);
    // Every chunk gives the same one scale.
    if (format.has_one_scale()) scales_offset = step.scales.offset;
    operands.quantize();
    append(output, codes_offset, operands.codes());
    append(output, scales_offset, operands.scales());
    if (step.zero_points) append(output, zero_points_offset, operands.zero_points());
    operands.measure_error(values, error);
    progress.advance(values.bytes.size());
  });
  return error;
}

std::string describe(const RoundTripError& error) {
  return std::isfinite(error.relative()) ? fmt::format("error {:.2f}%", 100 * error.relative())
                                         : "error not finite";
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
  for (const Step& step : plan.steps) {
    if (!step.matrix) {
      output.copy(step.output.offset, source, step.source.offset, step.source.bytes);
      progress.advance(step.source.bytes);
      log.add(step.source, false, fmt::format("copied: {}", step.why_copied));
      continue;
    }
    const RoundTripError error =
        quantize_tensor(step, source, device, options.format, output, progress);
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
  log.finish(options.destination, plan.output_bytes, source.size());
}

}  // namespace tilecast::cli
