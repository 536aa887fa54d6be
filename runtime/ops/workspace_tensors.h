// The tensors that pass between the kernels of one call.
#pragma once

#include "runtime/plan/plan.h"

namespace tilecast::runtime {

struct ActivationFormat {
  codegen::Format codes;
  codegen::Recipe recipe = codegen::Recipe::tensor;
  codegen::ScaleLayout layout = codegen::ScaleLayout::row_major;
  /// The caller's scale or amax, if the recipe takes one.
  NamedSlot calibration = {};

  [[nodiscard]] bool quantized() const { return is_quantized(codes); }
};

/// Lays them out from `workspace_start`. Allocates nothing.
struct WorkspaceTensors {
  /// Gives the address of so many more bytes.
  std::uint64_t reserve(std::size_t more);
  void add(Tensor& tensor, const ActivationFormat& format, std::int64_t rows, std::int64_t width);

  std::size_t bytes = 0;
};

}  // namespace tilecast::runtime
