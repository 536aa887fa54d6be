#include "tests/support/compare.h"

#include <fmt/format.h>

#include <array>
#include <cmath>
#include <string>

namespace tilecast::test {
namespace {

bool is_wide_nan(tilecast_dtype dtype, uint32_t code) {
  return reference::is_wide(dtype) && std::isnan(reference::decode(dtype, code));
}

std::string show(const Matrix& matrix, size_t index) {
  const uint32_t code = matrix.codes[index];
  if (reference::is_integer(matrix.dtype)) return fmt::format("{:#010x}", code);
  return fmt::format("{:#x} ({})", code, reference::decode(matrix.dtype, code));
}

std::string show_type(const Matrix& matrix) {
  return fmt::format("{} [{}, {}]", name_of(matrix.dtype), matrix.rows, matrix.width);
}

}  // namespace

std::string_view name_of(tilecast_dtype dtype) {
  return std::array{"uint8", "int16", "int32", "int64", "fp32", "fp16", "bf16",
                    "e4m3",  "e5m2",  "e8m0",  "e2m1",  "e2m3", "int4", "uint4"}
      .at(dtype);
}

std::string_view name_of(tilecast_recipe recipe) {
  return std::array{"tensor", "group", "row",   "1x128", "128x128",
                    "mxfp8",  "mxfp4", "nvfp4", "mxfp6", "int4"}
      .at(recipe);
}

std::string_view name_of(tilecast_scale_layout layout) {
  return std::array{"row-major", "column-major",   "packed-ue8m0",
                    "padded",    "swizzled-128x4", "swizzled-8x4"}
      .at(layout);
}

testing::AssertionResult same_codes(const Matrix& actual, const Matrix& expected,
                                    const Matrix* source) {
  if (show_type(actual) != show_type(expected)) {
    return testing::AssertionFailure() << show_type(actual) << " is not " << show_type(expected);
  }
  size_t differences = 0;
  size_t first = 0;
  for (size_t index = 0; index < actual.codes.size(); ++index) {
    const uint32_t got = actual.codes[index];
    const uint32_t wanted = expected.codes[index];
    if (got == wanted) continue;
    if (is_wide_nan(actual.dtype, got) && is_wide_nan(actual.dtype, wanted)) continue;
    if (differences++ == 0) first = index;
  }
  if (differences == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << fmt::format(
             "{} elements of {} differ; ({}, {}) is {}, not {}{}", differences, show_type(actual),
             first / actual.width, first % actual.width, show(actual, first), show(expected, first),
             source == nullptr ? "" : ", from " + show(*source, first));
}

}  // namespace tilecast::test
