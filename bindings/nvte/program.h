// Runs the tile programs in programs/, for what has no native call.
#pragma once

#include <initializer_list>
#include <string_view>

#include "bindings/nvte/abi.h"
#include "bindings/nvte/native.h"
#include "bindings/nvte/programs.h"
#include "tilecast/program.h"

namespace tilecast::nvte {

/// What stands for ${name} in a program's text.
struct Blank {
  std::string_view name;
  std::string_view value;
};

/// As the dialect spells it.
std::string_view element_type(tilecast_dtype dtype);

/// The operation between this dtype and f32. For f32 itself that is a broadcast to the same shape.
inline std::string_view conversion(tilecast_dtype dtype) {
  return dtype == TILECAST_DTYPE_FP32 ? "tile.broadcast" : "tile.convert";
}

class Program {
 public:
  /// `text` is one of `programs`. Each way of filling it in is parsed once in a process.
  Program(const char* text, std::initializer_list<Blank> blanks);

  /// Null views at the end are left out.
  void launch(Extents domain, std::initializer_list<tilecast_tensor> views,
              std::initializer_list<double> scalars, cudaStream_t stream) const;

 private:
  tilecast_program handle_;
};

}  // namespace tilecast::nvte
