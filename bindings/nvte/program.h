// Runs the tile programs in programs/, for what has no native call.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "bindings/nvte/abi.h"
#include "bindings/nvte/native.h"
#include "bindings/nvte/programs.h"
#include "tilecast/program.h"

namespace tilecast::nvte {

/// What stands for ${name} in a program's text. It may have blanks itself, which later ones fill.
struct Blank {
  Blank(std::string_view name, std::string_view value) : name(name), value(value) {}
  Blank(std::string_view name, std::int64_t value) : name(name), value(std::to_string(value)) {}

  std::string_view name;
  std::string value;
};
using Blanks = std::vector<Blank>;

/// For a `name` of "if_x": keeps either the lines that start with ${if_x}, or those with
/// ${unless_x}.
inline Blank lines(std::string_view name, bool kept) { return {name, kept ? "" : "//"}; }

/// A program's tensor. One that is not present is left out.
struct View {
  View(const Matrix& matrix, const Members& members = {}) : matrix(matrix), members(members) {}

  Matrix matrix;
  Members members;
};

/// As the dialect spells it.
std::string_view element_type(tilecast_dtype dtype);

/// The operation between this dtype and f32. For f32 itself that is a broadcast to the same shape.
inline std::string_view conversion(tilecast_dtype dtype) {
  return dtype == TILECAST_DTYPE_FP32 ? "tile.broadcast" : "tile.convert";
}

/// For a program that reduces columns of up to `rows`. Few lengths occur, and so few kernels.
inline Extents tile_of_whole_columns(std::int64_t rows) {
  constexpr std::int64_t most_elements = 1 << 24;
  const auto length =
      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::max<std::int64_t>(rows, 4096)));
  return {length, std::clamp<std::int64_t>(most_elements / length, 1, 32)};
}

class Program {
 public:
  /// `text` is one of `programs`. Each way of filling it in is parsed once in a process. Its
  /// arguments may end with a comma, so that any of them can be left out.
  Program(const char* text, const Blanks& blanks);

  /// Null views at the end are left out.
  void launch(Extents domain, std::initializer_list<tilecast_tensor> views,
              std::initializer_list<double> scalars, cudaStream_t stream) const;
  /// The same with handles of its own, for views that no shelf has a role for.
  void run(Extents domain, const std::vector<View>& views, std::initializer_list<double> scalars,
           cudaStream_t stream) const;

 private:
  tilecast_program handle_;
};

}  // namespace tilecast::nvte
