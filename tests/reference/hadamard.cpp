#include "tests/reference/hadamard.h"

#include <array>
#include <tuple>

namespace tilecast::reference {

Matrix hadamard(const Matrix& input, uint16_t signs, tilecast_dtype dtype) {
  Matrix output = Matrix::zeros(dtype, input.rows, input.width);
  for (int64_t top = 0; top + 16 <= input.rows; top += 16) {
    for (int64_t column = 0; column < input.width; ++column) {
      std::array<float, 16> t{};
      for (int k = 0; k < 16; ++k) {
        // As in a sum that starts from +0, no result is -0 because its terms are.
        t[k] = input.value(top + k, column) * ((signs >> k & 1) != 0 ? -0.25F : 0.25F) + 0.0F;
      }
      for (const int stride : {8, 4, 2, 1}) {
        for (int k = 0; k < 16; ++k) {
          if ((k & stride) != 0) continue;
          std::tie(t[k], t[k + stride]) = std::pair{t[k] + t[k + stride], t[k] - t[k + stride]};
        }
      }
      for (int k = 0; k < 16; ++k) output.set(top + k, column, t[k]);
    }
  }
  return output;
}

}  // namespace tilecast::reference
