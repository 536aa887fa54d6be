#include "runtime/ops/job.h"

#include <algorithm>
#include <bit>

#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/row_steps.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

bool is_paired(NamedSlot slot) { return is_paired(format_of(slot->dtype)); }

void check_pairs(NamedSlot slot, const char* what, std::int64_t count) {
  if (is_paired(slot) && count % 2 != 0) {
    refuse("{} is {}, stored two to a byte, so its {} must be even, but is {}", slot.name(),
           dtype_name(slot->dtype), what, count);
  }
}

void check_shape(NamedSlot slot, NamedSlot model, tile::Extents needed) {
  if (slot->rows == needed.rows && slot->width == needed.columns) return;
  check_present(slot);
  refuse("{} has shape {}, but needs the rows and width [{}, {}] to go with {}, which has shape {}",
         slot.name(), slot.shape_text(), needed.rows, needed.columns, model.name(),
         model.shape_text());
}

/// Binds a plain tensor's matrix, and returns the alignment of its rows.
std::uint8_t bind_plain(Call& call, codegen::Operand operand, const Matrix& matrix, Access access) {
  check_pairs(matrix.slot, "width", matrix.width);
  check_pairs(matrix.slot, "row stride", matrix.stride);
  call.bind(operand, matrix, access);
  return std::min(alignment_of(matrix), alignment_of(matrix.width));
}

/// The same for all the members of a grouped tensor.
std::uint8_t bind_members(Job& job, codegen::Operand operand, NamedSlot slot, Access access,
                          bool transposed) {
  const Domain& domain = job.domain;
  if (!slot->dense()) {
    refuse("{} has row_stride {}, but a grouped tensor must be dense", slot.name(),
           slot->row_stride());
  }
  const std::int64_t all = slot->elements();
  job.call.bind(operand, Matrix(slot, 1, all, all), access, bytes_of(slot->dtype, all));

  const bool pairs = has_pairs(job.spec);
  const std::int64_t promise = std::max<std::int64_t>(domain.promise, pairs ? 2 : 1);
  std::int64_t length = domain.member()[transposed ? tile::row_axis : tile::column_axis];
  if (!(transposed ? domain.rows_vary : domain.widths_vary)) {
    check_pairs(slot, transposed ? "members' row count" : "width", length);
  } else if (transposed) {
    length = job.spec.hadamard ? 16 : promise;
  } else {
    // Where all E2M1 is transposed, widths decide nothing about pairs.
    const bool pairs_in_rows =
        job.spec.rowwise || job.spec.columnwise != codegen::Columnwise::transposed;
    length = pairs_in_rows ? promise : domain.promise;
  }
  // Members that lie back to back start at multiples of whatever divides their rows' lengths.
  return std::min(alignment_of(Matrix(slot, 1, all, 0)),
                  alignment_of(length | (domain.has_offsets ? promise : 0)));
}

}  // namespace

codegen::JobSize job_size(std::int64_t elements) {
  // Below this a job is over before it has filled the GPU twice.
  constexpr std::int64_t small_job_elements = std::int64_t{1} << 22;
  return elements < small_job_elements ? codegen::JobSize::small : codegen::JobSize::large;
}

std::uint8_t alignment_of(std::int64_t count) {
  return 1U << std::countr_zero(static_cast<std::uint64_t>(count) | 16U);
}

Step& add_step(Plan& plan, const Job& job, const codegen::KernelSpec& spec) {
  Step& step = plan.add(spec, job.domain, job.call);
  if (!works_on_cells(spec)) return step;
  step.domain = {.whole = {job.domain.cells(), 1}};
  for (const codegen::Operand cells :
       {operands::scale, operands::amax, operands::columnwise_amax}) {
    step.arguments.set_pitch(cells, sizeof(float));
  }
  return step;
}

void launch(const Job& job, tilecast_stream stream) {
  Plan plan;
  add_step(plan, job);
  run(plan, job.call.device(stream), stream);
}

void Job::describe_domain() {
  spec.width = domain.widths_vary ? 0 : domain.whole.columns;
  spec.wide = spec.wide || codegen::needs_wide_indices(domain.whole.rows, domain.whole.columns);
  spec.size = job_size(domain.elements());
  if (domain.grouped()) spec.members = codegen::Members::grouped;
  spec.first_dims = domain.rows_vary;
  spec.offsets = domain.has_offsets;
}

void Job::bind_matrix(codegen::Operand operand, NamedSlot slot, Access access, NamedSlot model,
                      tile::Extents needed) {
  check_shape(slot, model, needed);
  // Columnwise data may be transposed, and was compared with `slot` when it was bound.
  if (slot->rows == model->rows && model.which() == TILECAST_SLOT_DATA && !spec.prologue.gathered) {
    check_same_row_axes(slot, model);
  }
  spec.align =
      std::min(spec.align, domain.grouped() ? bind_members(*this, operand, slot, access, false)
                                            : bind_plain(call, operand, Matrix(slot), access));
}

void Job::bind_transposed(codegen::Operand operand, NamedSlot slot, Access access, NamedSlot model,
                          tile::Extents needed) {
  const auto [rows, width] = needed;
  std::uint8_t align = 0;
  if (domain.grouped()) {
    check_shape(slot, model, needed);
    align = bind_members(*this, operand, slot, access, true);
  } else if (slot->dense() && slot->elements() == rows * width && !slot->shape.empty() &&
             slot->shape.front() == width) {
    // [width, a, b] is the transpose of [a, b, width].
    if (!spec.prologue.gathered) check_transposed_axes(slot, model);
    align = bind_plain(call, operand, Matrix(slot, width, rows, rows), access);
  } else {
    check_shape(slot, model, {width, rows});
    align = bind_plain(call, operand, Matrix(slot), access);
  }
  spec.row_align = stepped_row_align(align, is_paired(slot));
}

void Job::bind_columnwise(NamedSlot slot, Access access, NamedSlot model) {
  if (spec.columnwise == codegen::Columnwise::transposed) {
    bind_transposed(operands::columnwise_data, slot, access, model, domain.whole);
  } else {
    bind_matrix(operands::columnwise_data, slot, access, model, domain.whole);
  }
}

void Job::bind_cells(codegen::Operand operand, NamedSlot slot, Access access) {
  const std::int64_t cells = domain.cells();
  check_vector(slot, TILECAST_DTYPE_FP32, cells);
  call.bind(operand, Matrix(slot, 1, cells, cells), access);
}

void Job::bind_noop(const Config& config) {
  if (config.noop == nullptr) return;
  const NamedSlot flag = data_of(config.noop, "config.noop");
  if (!flag->present()) return;
  check_vector(flag, TILECAST_DTYPE_FP32, 1);
  call.bind(operands::noop, flag, Access::read);
  spec.noop = true;
}

}  // namespace tilecast::runtime
