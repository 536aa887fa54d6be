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
  if (bytes.size() != matrix.codes.size() * size) {
    throw std::invalid_argument("the bytes do not fill the matrix exactly");
  }
  auto next = bytes.begin();
  for (uint32_t& code : matrix.codes) {
    for (int byte = 0; byte < size; ++byte) code |= uint32_t{*next++} << (8 * byte);
  }
  return matrix;
}

std::vector<uint8_t> Matrix::bytes() const {
  const int size = element_bytes(dtype);
  std::vector<uint8_t> result(codes.size() * size);
  auto next = result.begin();
  for (const uint32_t code : codes) {
    for (int byte = 0; byte < size; ++byte) *next++ = static_cast<uint8_t>(code >> (8 * byte));
  }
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
