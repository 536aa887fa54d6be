// What a tile program takes, as its IR says: all that scheduling, binding and tuning know of it.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "codegen/schedule/needs.h"
#include "codegen/spec/views.h"

namespace tilecast::codegen {

/// Whether a view's adjacent entries are accessed together, so that its alignment matters. The
/// spec's `row_align` then holds for it if it is transposed, and its `align` if not.
constexpr bool has_vector_accesses(const ViewShape& view) {
  return view.packing == Packing::none && view.per.columns == 1 &&
         (!view.transposed || view.per.rows == 1);
}

/// What a GEMM supplies for a view of a user's epilogue or decoder.
enum class Supplied : std::uint8_t { nothing, accumulator, result };

struct Parameter {
  std::string name;  ///< For messages. Of a user's program, as in its text: "%x".
  std::size_t operand = 0;
  Format format = Format::fp32;
  ViewShape view;
  bool written = false;
  bool raised = false;  ///< It is written atomically.
  bool flag = false;    ///< It may end the kernel.
  bool slice = false;
  /// The operand that counts the rows of a view that is gathered; otherwise -1.
  int count = -1;
  /// Along each axis, the longest domain over which what is written to the view is right; 0 is any.
  tile::Extents reach;
  /// Where the view starts in a tensor that may be wider than it; otherwise -1.
  std::int64_t first_column = -1;
  /// The view holds partial sums, and the caller's tensor gets their total, in this format.
  bool partial = false;
  Format total = Format::fp32;
  Supplied supplied = Supplied::nothing;
};

struct Signature {
  std::vector<Parameter> views;
  std::vector<Parameter> scalars;
  Needs needs;
};

/// That of a resolved spec's program; of a GEMM, that of its epilogue.
Signature signature_of(const KernelSpec& spec);

}  // namespace tilecast::codegen
