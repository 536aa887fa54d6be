// The matrix that an operation works on, or the members of a grouped tensor.
#pragma once

#include "codegen/spec/views.h"
#include "runtime/ops/call.h"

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

/// The domain of a call whose high-precision side is `data`, and whose other side is `other`. Binds
/// the dims and offsets that grouped tensors share.
Domain bind_domain(Call& call, NamedSlot data, NamedTensor other);

/// Refuses a matrix that is too large for a grid.
void check_size(NamedSlot data);

}  // namespace tilecast::runtime
