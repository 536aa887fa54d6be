#include "tools/cli/checkpoint/converter.h"

#include <algorithm>

#include "tools/cli/terminal.h"

namespace tilecast::cli {
namespace {

constexpr int64_t chunk_elements = int64_t{1} << 22;
constexpr uint64_t copy_chunk_bytes = uint64_t{1} << 24;

}  // namespace

void Converter::copy(const Step& step) {
  std::vector<std::byte> chunk;
  for (uint64_t done = 0; done < step.source.bytes; done += chunk.size()) {
    chunk.resize(std::min(copy_chunk_bytes, step.source.bytes - done));
    source_.read(step.source.offset + done, chunk);
    output_.write(step.output.offset + done, chunk);
    advance(chunk.size());
  }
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

RoundTripError Converter::quantize(const Step& step) {
  float amax = 0;
  if (format_.needs_tensor_amax()) {
    for_each_chunk(step, [&](const HostMatrix&, Operands& operands) {
      amax = std::max(amax, operands.compute_amax());
    });
  }
  if (step.amax) output_.write(step.amax->offset, std::as_bytes(std::span(&amax, 1)));
  RoundTripError error(format_.output.least_magnitude);
  uint64_t codes_offset = step.output.offset;
  uint64_t scales_offset = step.scales.offset;
  for_each_chunk(step, [&](const HostMatrix& values, Operands& operands) {
    if (format_.needs_tensor_amax()) operands.use_tensor_amax(amax);
    // Every chunk gives the same one scale.
    if (format_.has_one_scale()) scales_offset = step.scales.offset;
    operands.quantize();
    append(operands.codes(), codes_offset);
    append(operands.scales(), scales_offset);
    operands.measure_error(values, error);
    advance(values.bytes.size());
  });
  return error;
}

void Converter::append(const Memory& memory, uint64_t& offset) {
  std::vector<std::byte> bytes(memory.size());
  memory.copy_to(bytes.data(), bytes.size());
  output_.write(offset, bytes);
  offset += bytes.size();
}

void Converter::advance(uint64_t source_bytes) {
  bytes_done_ += source_bytes;
  show_progress(fmt::format("{:3.0f}%  {} of {}", 100.0 * bytes_done_ / source_.size(),
                            byte_count(bytes_done_), byte_count(source_.size())));
}

}  // namespace tilecast::cli
