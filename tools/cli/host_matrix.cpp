#include "tools/cli/host_matrix.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

namespace tilecast::cli {
namespace {

float widen(tilecast_dtype dtype, uint32_t code) {
  if (dtype == TILECAST_DTYPE_FP32) return std::bit_cast<float>(code);
  if (dtype == TILECAST_DTYPE_BF16) return std::bit_cast<float>(code << 16);
  const uint32_t moved = (code & 0x8000) << 16 | (code & 0x7FFF) << 13;
  const bool special = (code & 0x7C00) == 0x7C00;
  // The factor makes up for FP16's smaller exponent bias.
  return special ? std::bit_cast<float>(moved | 0x7F800000)
                 : std::bit_cast<float>(moved) * 0x1p112F;
}

/// Rounds a value of ordinary size toward zero.
uint32_t narrow(tilecast_dtype dtype, float value) {
  if (dtype == TILECAST_DTYPE_FP32) return std::bit_cast<uint32_t>(value);
  if (dtype == TILECAST_DTYPE_BF16) return std::bit_cast<uint32_t>(value) >> 16;
  const auto moved = std::bit_cast<uint32_t>(value * 0x1p-112F);
  return (moved >> 16 & 0x8000) | (moved >> 13 & 0x7FFF);
}

template <class Code>
void fill_randomly(HostMatrix& matrix) {
  std::mt19937_64 random;
  std::normal_distribution<float> normal;
  // Drawing from a table of samples is several times faster than sampling each element.
  std::vector<Code> samples(1 << 16);
  for (Code& sample : samples) sample = narrow(matrix.shape.dtype, normal(random));
  uint64_t bits = 0;
  for (size_t i = 0; i < matrix.shape.elements(); ++i) {
    bits = i % 4 == 0 ? random() : bits >> 16;
    std::memcpy(&matrix.bytes[i * sizeof(Code)], &samples[bits & 0xFFFF], sizeof(Code));
  }
}

template <class Code>
uint32_t code_at(const HostMatrix& matrix, size_t index) {
  Code code = 0;
  std::memcpy(&code, &matrix.bytes[index * sizeof(Code)], sizeof(Code));
  return code;
}

}  // namespace

HostMatrix random_matrix(const MatrixShape& shape) {
  HostMatrix matrix(shape);
  if (shape.dtype == TILECAST_DTYPE_FP32) {
    fill_randomly<uint32_t>(matrix);
  } else {
    fill_randomly<uint16_t>(matrix);
  }
  return matrix;
}

void RoundTripError::add(const HostMatrix& original, std::span<const float> restored) {
  const tilecast_dtype dtype = original.shape.dtype;
  for (size_t i = 0; i < restored.size(); ++i) {
    const double value =
        widen(dtype, dtype == TILECAST_DTYPE_FP32 ? code_at<uint32_t>(original, i)
                                                  : code_at<uint16_t>(original, i));
    if (!std::isfinite(value)) {
      ++non_finite_;
      continue;
    }
    const double error = std::abs(restored[i] - value);
    squared_error_ += error * error;
    squared_values_ += value * value;
    worst_ = std::max(worst_, error / std::max(std::abs(value), least_magnitude_));
  }
}

double RoundTripError::relative() const {
  return squared_error_ == 0 ? 0 : std::sqrt(squared_error_ / squared_values_);
}

double RoundTripError::worst() const { return std::isnan(squared_error_) ? INFINITY : worst_; }

}  // namespace tilecast::cli
