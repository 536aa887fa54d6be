#include "tools/cli/checkpoint/converter.h"

#include <algorithm>

namespace tilecast::cli {
namespace {

constexpr int64_t chunk_elements = int64_t{1} << 22;

void append(OutputFile& output, uint64_t& offset, const std::vector<std::byte>& bytes) {
  output.write(offset, bytes);
  offset += bytes.size();
}

void write_scalar(OutputFile& output, const StoredTensor& tensor, float value) {
  output.write(tensor.offset, std::as_bytes(std::span(&value, 1)));
}

std::vector<std::byte> download(const Memory& memory) {
  std::vector<std::byte> bytes(memory.size());
  memory.copy_to(bytes.data(), bytes.size());
  return bytes;
}

}  // namespace

void Converter::copy(const Step& step, OutputFile& output, Progress& progress) const {
  output.copy(step.output.offset, source_, step.source.offset, step.source.bytes);
  progress.advance(step.source.bytes);
}

template <class Visit>
void Converter::for_each_chunk(const Step& step, Visit visit) const {
  const MatrixShape& matrix = *step.matrix;
  // Chunks end where blocks do, so the scales of one simply follow those of the last.
  const int64_t band_rows = format_.band_rows();
  const int64_t chunk_rows =
      std::max<int64_t>(chunk_elements / matrix.width / band_rows, 1) * band_rows;
  uint64_t offset = step.source.offset;
  for (int64_t row = 0; row < matrix.rows; row += chunk_rows) {
    HostMatrix values({matrix.dtype, std::min(chunk_rows, matrix.rows - row), matrix.width});
    source_.read(offset, values.bytes);
    offset += values.bytes.size();
    Operands operands(device_, format_, values.shape);
    operands.load(values);
    visit(values, operands);
  }
}

float Converter::find_amax(const Step& step) const {
  float amax = 0;
  for_each_chunk(step, [&](const HostMatrix&, Operands& operands) {
    amax = std::max(amax, operands.compute_amax());
  });
  return amax;
}

RoundTripError Converter::quantize(const Step& step, OutputFile& output, Progress& progress) const {
  const float amax = format_.needs_tensor_amax() ? find_amax(step) : 0;
  if (step.amax) write_scalar(output, *step.amax, amax);
  RoundTripError error(format_.least_magnitude());
  uint64_t codes_offset = step.output.offset;
  uint64_t scales_offset = step.scales.offset;
  for_each_chunk(step, [&](const HostMatrix& values, Operands& operands) {
    if (format_.needs_tensor_amax()) operands.use_tensor_amax(amax);
    // Every chunk gives the same one scale.
    if (format_.has_one_scale()) scales_offset = step.scales.offset;
    operands.quantize();
    append(output, codes_offset, download(operands.codes()));
    append(output, scales_offset, download(operands.scales()));
    operands.measure_error(values, error);
    progress.advance(values.bytes.size());
  });
  return error;
}

}  // namespace tilecast::cli
