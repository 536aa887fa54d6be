// The matrix that an operation works on, or the members of a grouped tensor.
#pragma once

#include "codegen/codegen.h"
#include "codegen/spec/views.h"

namespace tilecast::runtime {

struct Domain {
  /// The whole matrix, or the capacity of a grouped tensor.
  tile::Extents whole;
  std::int64_t members = 0;
  bool rows_vary = false;
  bool widths_vary = false;
  bool has_offsets = false;
  /// Divides the sizes and offsets that are on the device.
  std::int64_t promise = 1;

  [[nodiscard]] bool grouped() const { return members != 0; }
  [[nodiscard]] std::int64_t elements() const { return whole.rows * whole.columns; }
  /// Entries in a scale or amax slot.
  [[nodiscard]] std::int64_t cells() const { return grouped() ? members : 1; }

  /// A member's rows and width, or the largest that they can be.
  [[nodiscard]] tile::Extents member() const {
    if (rows_vary && widths_vary) return {elements(), elements()};
    if (!grouped() || rows_vary || widths_vary) return whole;
    return {whole.rows / members, whole.columns};
  }

  /// The grid of a kernel over this domain.
  [[nodiscard]] std::int64_t blocks(const codegen::LaunchDescription& launch) const;

  /// No fewer than the entries of `view` that all the members have together.
  [[nodiscard]] std::int64_t entries(const codegen::ViewShape& view) const;
};

/// Whether the kernel works on scale and amax slots alone, with a row for each member.
inline bool works_on_cells(const codegen::KernelSpec& spec) {
  return spec.operation == codegen::Operation::clear_amax ||
         spec.operation == codegen::Operation::scale_from_amax;
}

}  // namespace tilecast::runtime
