#include "tests/support/device_matrix.h"

#include <algorithm>

namespace tilecast::test {
namespace {

/// A multiple of the allocations' alignment, so that Placement::offset alone decides alignment.
constexpr size_t output_guard_bytes = 1024;

}  // namespace

DeviceMatrix::DeviceMatrix(tilecast_dtype dtype, int64_t rows, int64_t width, Placement placement,
                           size_t guard_bytes)
    : dtype_(dtype), rows_(rows), width_(width), placement_(placement), guard_bytes_(guard_bytes) {
  const size_t end = rows == 0 ? row_start(0) : row_start(rows - 1) + row_bytes();
  initial_.assign(end + guard_bytes, 0xFF);
}

DeviceMatrix DeviceMatrix::input(const Matrix& values, Placement placement) {
  DeviceMatrix matrix(values.dtype, values.rows, values.width, placement, 0);
  if (reference::is_wide(values.dtype) || reference::is_fp8(values.dtype)) {
    // 0xFF is NaN in every floating-point dtype, but amax ignores NaN: two in three become huge.
    Matrix huge = Matrix::zeros(values.dtype, 1, 1);
    huge.set(0, 0, -reference::largest(values.dtype));
    const std::vector<uint8_t> bytes = huge.bytes();
    for (size_t index = 0; index < matrix.initial_.size() / bytes.size(); ++index) {
      if (index % 3 != 2) std::ranges::copy(bytes, &matrix.initial_[index * bytes.size()]);
    }
  }
  matrix.put_elements(values, matrix.initial_);
  matrix.upload();
  return matrix;
}

DeviceMatrix DeviceMatrix::output(tilecast_dtype dtype, int64_t rows, int64_t width,
                                  Placement placement) {
  DeviceMatrix matrix(dtype, rows, width, placement, output_guard_bytes);
  matrix.upload();
  return matrix;
}

DeviceMatrix DeviceMatrix::output(const Matrix& values, Placement placement) {
  DeviceMatrix matrix(values.dtype, values.rows, values.width, placement, output_guard_bytes);
  matrix.put_elements(values, matrix.initial_);
  matrix.upload();
  return matrix;
}

Buffer DeviceMatrix::buffer() const { return buffer({rows_, width_}); }

Buffer DeviceMatrix::buffer(const std::vector<int64_t>& shape) const {
  const uint8_t* data =
      rows_ * width_ == 0 ? nullptr : static_cast<uint8_t*>(memory_.data()) + row_start(0);
  const int64_t gap = placement_.gap * (reference::is_paired(dtype_) ? 2 : 1);
  return {data, dtype_, shape, gap == 0 ? 0 : width_ + gap};
}

Matrix DeviceMatrix::read() const { return take_elements(download()); }

testing::AssertionResult DeviceMatrix::holds(const Matrix& expected, const Matrix* source) const {
  const std::vector<uint8_t> image = download();
  const Matrix elements = take_elements(image);
  if (auto result = same_codes(elements, expected, source); !result) return result;
  std::vector<uint8_t> allowed = initial_;
  put_elements(elements, allowed);
  return same_bytes(image, allowed);
}

testing::AssertionResult DeviceMatrix::untouched() const {
  return same_bytes(download(), initial_);
}

size_t DeviceMatrix::row_start(int64_t row) const {
  const int64_t skipped = placement_.offset + row * placement_.gap;
  return guard_bytes_ + row * row_bytes() + skipped * reference::element_bytes(dtype_);
}

size_t DeviceMatrix::row_bytes() const { return reference::bytes_of(dtype_, width_); }

std::vector<uint8_t> DeviceMatrix::download() const {
  std::vector<uint8_t> image(initial_.size());
  memory_.copy_to(image.data(), image.size());
  return image;
}

void DeviceMatrix::upload() {
  memory_ = Memory(initial_.size(), device());
  memory_.copy_from(initial_.data(), initial_.size());
}

void DeviceMatrix::put_elements(const Matrix& values, std::vector<uint8_t>& image) const {
  const std::vector<uint8_t> dense = values.bytes();
  const size_t length = row_bytes();
  for (int64_t row = 0; row < rows_; ++row) {
    std::copy_n(dense.data() + row * length, length, image.data() + row_start(row));
  }
}

Matrix DeviceMatrix::take_elements(const std::vector<uint8_t>& image) const {
  const size_t length = row_bytes();
  std::vector<uint8_t> dense(rows_ * length);
  for (int64_t row = 0; row < rows_; ++row) {
    std::copy_n(image.data() + row_start(row), length, dense.data() + row * length);
  }
  return Matrix::from_bytes(dtype_, rows_, width_, dense);
}

testing::AssertionResult DeviceMatrix::same_bytes(const std::vector<uint8_t>& actual,
                                                  const std::vector<uint8_t>& expected) const {
  if (actual == expected) return testing::AssertionSuccess();
  const auto first = std::ranges::mismatch(actual, expected).in1;
  return testing::AssertionFailure()
         << "a stray write of " << int{*first} << " at byte "
         << first - actual.begin() - static_cast<int64_t>(row_start(0)) << "; rows have "
         << row_bytes() << " bytes and start every " << row_start(1) - row_start(0);
}

}  // namespace tilecast::test
