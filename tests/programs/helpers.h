// Writes and launches small programs.
#pragma once

#include <fmt/format.h>

#include <string>

#include "tests/programs/example.h"
#include "tests/support/data.h"
#include "tests/support/device_matrix.h"

namespace tilecast::test {

/// The function is on line 1 and `body` starts on line 2.
inline std::string program_text(std::string_view arguments, int64_t rows, int64_t columns,
                                std::string_view body) {
  return fmt::format(
      "func.func @test({}) attributes {{tile.domain = #tile.domain<tile = [{}, {}]>}} {{\n{}\n"
      "return\n}}\n",
      arguments, rows, columns, body);
}

/// `text` with the first `from` replaced.
inline std::string edited(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

inline tilecast_status try_launch(const Program& program, int64_t rows, int64_t width,
                                  const std::vector<Buffer>& buffers,
                                  const std::vector<double>& scalars = {}) {
  std::vector<Tensor> tensors;
  TensorList handles;
  for (const Buffer& buffer : buffers) {
    tensors.push_back(make_tensor());
    handles.push_back(tensors.back().set_slot(TILECAST_SLOT_DATA, buffer).handle());
  }
  return tilecast_program_launch(program.handle(), rows, width, handles.data(), handles.size(),
                                 scalars.data(), scalars.size(), nullptr);
}

/// Small whole numbers, whose sums are exact in any order.
inline Matrix whole_numbers(tilecast_dtype dtype, int64_t rows, int64_t width) {
  Random random(rows * 1000 + width);
  Matrix matrix = Matrix::zeros(dtype, rows, width);
  for (uint32_t& code : matrix.codes) {
    code = reference::encode(dtype, static_cast<float>(random.between(-100, 100)));
  }
  return matrix;
}

}  // namespace tilecast::test
