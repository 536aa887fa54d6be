#include "tools/cli/checkpoint/converter.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tools/cli/terminal.h"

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

/// The FP32 scales of a chunk's square blocks, for blocks `repeats` times shorter each way.
std::vector<std::byte> repeat_scales(const std::vector<std::byte>& scales, const MatrixShape& chunk,
                                     int64_t block, int64_t repeats) {
  const int64_t columns = divide_up(chunk.width, block);
  std::vector<std::byte> repeated;
  for (int64_t row = 0; row < chunk.rows; row += block / repeats) {
    for (int64_t column = 0; column < chunk.width; column += block / repeats) {
      const std::byte* scale = &scales[(row / block * columns + column / block) * sizeof(float)];
      repeated.insert(repeated.end(), scale, scale + sizeof(float));
    }
  }
  return repeated;
}

/// The `S` of the NVFP4 recipe.
float global_scale_for(float amax) {
  if (amax == 0 || std::isinf(amax)) return 1;
  return std::min(448.0F * 6 / amax, std::numeric_limits<float>::max());
}

}  // namespace

void Progress::advance(uint64_t bytes) {
  done_ += bytes;
  show_progress(fmt::format("{:3.0f}%  {} of {}", 100.0 * done_ / total_, byte_count(done_),
                            byte_count(total_)));
}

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

RoundTripError Converter::quantize(const Step& step, float amax, OutputFile& output,
                                   Progress& progress) const {
  if (step.amax) write_scalar(output, *step.amax, amax);
  if (step.global_scale) write_scalar(output, *step.global_scale, global_scale_for(amax));
  const bool narrow_scales = step.scales.dtype != format_.stored_scale_name;
  RoundTripError error(format_.output.least_magnitude);
  uint64_t codes_offset = step.output.offset;
  uint64_t scales_offset = step.scales.offset;
  for_each_chunk(step, [&](const HostMatrix& values, Operands& operands) {
    if (format_.needs_tensor_amax()) operands.use_tensor_amax(amax);
    // Every chunk gives the same one scale.
    if (format_.has_one_scale()) scales_offset = step.scales.offset;
    std::vector<std::byte> scales;
    if (narrow_scales) {
      scales = download(operands.quantize_with_rounded_scales());
    } else {
      operands.quantize();
      scales = download(operands.scales());
    }
    if (step.scale_repeats != 1) {
      scales = repeat_scales(scales, values.shape, format_.block_width, step.scale_repeats);
    }
    append(output, codes_offset, download(operands.codes()));
    append(output, scales_offset, scales);
    operands.measure_error(values, error);
    progress.advance(values.bytes.size());
  });
  return error;
}

}  // namespace tilecast::cli
