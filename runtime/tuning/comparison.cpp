// Whether a schedule computes what the default does.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

#include "runtime/support/parallel.h"
#include "runtime/tuning/encoding.h"
#include "runtime/tuning/scratch.h"

namespace tilecast::runtime {
namespace {

/// On all cores, since for a large output this would take longer than all the rest of a trial.
bool are_equal(std::span<const char> expected, std::span<const char> found) {
  constexpr std::size_t part_bytes = std::size_t{16} << 20;
  std::atomic<bool> equal = true;
  parallel_for((expected.size() + part_bytes - 1) / part_bytes, 0, [&](std::size_t part) {
    const std::size_t start = part * part_bytes;
    const std::size_t count = std::min(part_bytes, expected.size() - start);
    if (std::memcmp(&expected[start], &found[start], count) != 0) equal = false;
  });
  return equal;
}

/// The median magnitude of a sample, which outliers and NaNs do not move.
double typical_size(const Encoding& encoding, std::span<const char> bytes, std::size_t count) {
  std::vector<double> sizes;
  for (std::size_t i = 0; i < count; i += (count / 4096) | 1U) {
    const double size = std::abs(encoding.value(encoding.code(bytes, i)));
    if (size != 0) sizes.push_back(size);
  }
  if (sizes.empty()) return 0;
  const auto middle = sizes.begin() + std::ssize(sizes) / 2;
  std::ranges::nth_element(sizes, middle);
  return *middle;
}

/// Whether no 4-bit integer is more than a step from its counterpart.
bool are_neighbours(tilecast_dtype dtype, std::span<const char> expected,
                    std::span<const char> found) {
  const int sign = dtype == TILECAST_DTYPE_INT4 ? 8 : 0;
  return std::ranges::equal(expected, found, [&](unsigned char one, unsigned char other) {
    return std::abs((one % 16 ^ sign) - (other % 16 ^ sign)) <= 1 &&
           std::abs((one / 16 ^ sign) - (other / 16 ^ sign)) <= 1;
  });
}

/// Sums in another order may move a result by a step of its format, or where they cancel by a small
/// part of the typical result. Rarely they move a block's scale, and all its codes, by a factor
/// of 2.
bool are_close(tilecast_dtype dtype, bool has_scales, std::span<const char> expected,
               std::span<const char> found) {
  if (has_codes(codegen::Recipe::int4, codegen::format_of(dtype))) {
    return are_neighbours(dtype, expected, found);
  }
  const Encoding encoding(dtype);
  const std::size_t count = expected.size() * 8 / encoding.bits;
  const double step = std::ldexp(1, -std::clamp(encoding.mantissa_bits, 1, 6));
  const double floor = std::max(typical_size(encoding, expected, count) / 1024, 1.0);
  std::size_t may_be_rescaled = has_scales ? 128 + count / 65536 : 0;

  constexpr std::size_t run_bytes = 64;
  for (std::size_t start = 0; start < expected.size(); start += run_bytes) {
    const std::size_t end = std::min(start + run_bytes, expected.size());
    if (std::memcmp(&expected[start], &found[start], end - start) == 0) continue;
    for (std::size_t i = start * 8 / encoding.bits; i < end * 8 / encoding.bits; ++i) {
      const std::uint32_t expected_code = encoding.code(expected, i);
      const std::uint32_t found_code = encoding.code(found, i);
      if (expected_code == found_code) continue;
      const double one = encoding.value(expected_code);
      const double other = encoding.value(found_code);
      const double error =
          (std::abs(one - other) - floor) / std::max(std::abs(one), std::abs(other));
      if (error <= step) continue;
      if (error > 0.5 + step / 2 || may_be_rescaled-- == 0) return false;
    }
  }
  return true;
}

/// Whether the error is a small part of the whole, as it is not if a split along k is missing.
bool are_alike(tilecast_dtype dtype, std::span<const char> expected, std::span<const char> found) {
  constexpr double most_error = 0.25;
  const Encoding encoding(dtype);
  double errors = 0;
  double sizes = 0;
  for (std::size_t i = 0; i < expected.size() * 8 / encoding.bits; ++i) {
    const double one = encoding.value(encoding.code(expected, i));
    const double error = one - encoding.value(encoding.code(found, i));
    sizes += one * one;
    errors += error * error;
  }
  return errors <= most_error * most_error * sizes;
}

}  // namespace

const Output* first_difference(std::span<const Output> outputs, const HostOutputs& expected,
                               const HostOutputs& found) {
  const bool has_scales = std::ranges::any_of(
      outputs, [](const Output& output) { return dtype_bits(output.dtype) <= 8; });
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Output& output = outputs[i];
    if (are_equal(expected[i], found[i])) continue;
    if (output.agreement == Agreement::exact) return &output;
    if (are_close(output.dtype, has_scales, expected[i], found[i])) continue;
    if (output.agreement == Agreement::close || !are_alike(output.dtype, expected[i], found[i])) {
      return &output;
    }
  }
  return nullptr;
}

}  // namespace tilecast::runtime
