#include "tests/reference/matrix.h"

#include <stdexcept>

namespace tilecast::reference {

Matrix Matrix::zeros(tilecast_dtype dtype, int64_t rows, int64_t width) {
  return {dtype, rows, width, std::vector<uint32_t>(rows * width)};
}

Matrix Matrix::scalar(float value) {
  return {TILECAST_DTYPE_FP32, 1, 1, {encode(TILECAST_DTYPE_FP32, value)}};
}

Matrix Matrix::from_bytes(tilecast_dtype dtype, int64_t rows, int64_t width,
                          std::span<const uint8_t> bytes) {
  Matrix matrix = zeros(dtype, rows, width);
  const int size = element_bytes(dtype);
  if (bytes.size() != static_cast<size_t>(rows * bytes_of(dtype, width))) {
    throw std::invalid_argument("the bytes do not fill the matrix exactly");
  }
  if (is_paired(dtype)) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < width; ++j) {
        matrix.code(i, j) = (bytes[i * divide_up(width, 2) + j / 2] >> (4 * (j % 2))) & 0xF;
      }
    }
    return matrix;
  }
  auto next = bytes.begin();
  for (uint32_t& code : matrix.codes) {
    for (int byte = 0; byte < size; ++byte) code |= uint32_t{*next++} << (8 * byte);
  }
  return matrix;
}

std::vector<uint8_t> Matrix::bytes() const {
  const int size = element_bytes(dtype);
  std::vector<uint8_t> result(rows * bytes_of(dtype, width));
  if (is_paired(dtype)) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < width; ++j) {
        result[i * divide_up(width, 2) + j / 2] |= code(i, j) << (4 * (j % 2));
      }
    }
    return result;
  }
  auto next = result.begin();
  for (const uint32_t code : codes) {
    for (int byte = 0; byte < size; ++byte) *next++ = static_cast<uint8_t>(code >> (8 * byte));
  }
  return result;
}

Matrix Matrix::rounded_to(tilecast_dtype other) const {
  Matrix result = *this;
  if (other == dtype) return result;
  result.dtype = other;
  for (uint32_t& code : result.codes) code = encode(other, decode(dtype, code));
  return result;
}

Matrix Matrix::transposed() const {
  Matrix result = zeros(dtype, width, rows);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < width; ++j) result.code(j, i) = code(i, j);
  }
  return result;
}

}  // namespace tilecast::reference
