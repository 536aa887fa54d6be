// Sums over all rows: a kernel leaves partial sums in the workspace, and a second adds them up.
#pragma once

#include "runtime/ops/job.h"

namespace tilecast::runtime {

inline Place dense_place(std::uint64_t address, codegen::Format format, std::int64_t width) {
  return {address, static_cast<std::uint64_t>(bytes_of(dtype_of(format), width))};
}

/// The rows of partial sums that `rows` rows have; for no rows, one of zeros.
inline std::int64_t partial_rows(std::int64_t rows) {
  return rows == 0 ? 1 : (rows - 1) / codegen::bias_partial_rows + 1;
}

/// Adds the kernel that sums the rows of `partials`, which have `shape`, into the vector `sums`.
inline void add_row_sum(Plan& plan, const Job& job, Place partials, tile::Extents shape,
                        const Matrix& sums) {
  codegen::KernelSpec spec;
  spec.operation = codegen::Operation::sum_rows;
  spec.width = shape.columns;
  spec.input = codegen::Format::fp32;
  spec.output = format_of(sums.slot->dtype);
  spec.align = alignment_of(sums);
  spec.noop = job.spec.noop;
  spec.wide = codegen::needs_wide_indices(shape.rows, shape.columns);
  Arguments& arguments = plan.add(spec, {.whole = shape}, job.call).arguments;
  arguments.set(operands::bias_partials, partials);
  arguments.set(operands::output, dense_place(sums.address(), spec.output, shape.columns));
}

}  // namespace tilecast::runtime
