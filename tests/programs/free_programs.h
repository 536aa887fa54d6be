// Writes programs that leave their tile to the scheduler, and draws their domains.
#pragma once

#include <cmath>
#include <limits>

#include "tests/programs/helpers.h"

namespace tilecast::test {

inline constexpr float infinite = std::numeric_limits<float>::infinity();

/// Its nominal tile holds two blocks each way. The aliases name values with an entry for each
/// element (!x), for each row (!r) and for each block (!b), and their views.
inline std::string free_text(std::string_view arguments, std::string_view body,
                             int64_t block_rows = 1, int64_t block_columns = 1) {
  std::string text;
  for (const std::string_view element : {"f32", "i32", "i1"}) {
    text += fmt::format(
        "!x{0} = tensor<{2}x{3}x{1}>\n!r{0} = tensor<{2}x1x{1}>\n!b{0} = tensor<2x2x{1}>\n",
        element == "f32" ? "" : element, element, 2 * block_rows, 2 * block_columns);
  }
  text += fmt::format(
      "!data = !tile.view<f32>\n!rows = !tile.view<f32, per = [1, 0]>\n"
      "!columns = !tile.view<f32, per = [0, 1]>\n!blocks = !tile.view<f32, per = [{}, {}]>\n",
      block_rows, block_columns);
  return text + edited(program_text(arguments, 2 * block_rows, 2 * block_columns, body), "]>}",
                       "]>, tile.free}");
}

/// Rows that a thread, some lanes, a warp and several warps hold, and that are swept.
inline std::vector<int64_t> drawn_widths(uint64_t seed) {
  Random random(seed);
  return {1, random.between(2, 40), 8 * random.between(20, 60), 8 * random.between(300, 900),
          2 * random.between(9000, 10000) + 1};
}

inline Matrix matrix_of(int64_t rows, int64_t width, const auto& value,
                        tilecast_dtype dtype = TILECAST_DTYPE_FP32) {
  Matrix matrix = Matrix::zeros(dtype, rows, width);
  for (int64_t i = 0; i < rows * width; ++i) {
    matrix.set(0, i, static_cast<float>(value(i / width, i % width)));
  }
  return matrix;
}

/// Launches over the first input's shape, on `inputs` and then FP32 outputs like `expected`.
inline void expect_results(const std::string& text, const std::vector<Matrix>& inputs,
                           const std::vector<Matrix>& expected,
                           const std::vector<double>& scalars = {}) {
  SCOPED_TRACE(fmt::format("{} x {}", inputs[0].rows, inputs[0].width));
  std::vector<DeviceMatrix> matrices;
  std::vector<Buffer> buffers;
  buffers.reserve(inputs.size() + expected.size());
  for (const Matrix& input : inputs) {
    buffers.push_back(matrices.emplace_back(DeviceMatrix::input(input)).buffer());
  }
  for (const Matrix& each : expected) {
    buffers.push_back(
        matrices.emplace_back(DeviceMatrix::output(each.dtype, each.rows, each.width)).buffer());
  }
  ASSERT_EQ(try_launch(Program(text), inputs[0].rows, inputs[0].width, buffers, scalars),
            TILECAST_OK)
      << tilecast_last_error();
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_TRUE(matrices[inputs.size() + i].holds(expected[i])) << "output " << i;
  }
}

}  // namespace tilecast::test
