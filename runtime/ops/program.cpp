#include "runtime/ops/program.h"

#include <algorithm>
#include <boost/container/static_vector.hpp>
#include <cmath>

#include "runtime/ops/checks.h"
#include "runtime/ops/job.h"
#include "runtime/ops/program_arguments.h"
#include "runtime/ops/row_steps.h"
#include "runtime/ops/row_sum.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Parameter;

void check_capacity(NamedSlot slot, tile::Extents domain) {
  if (slot->rows == domain.rows && slot->width == domain.columns) return;
  refuse("{} has shape {}, but is grouped, so its capacity must be the domain, [{}, {}]",
         slot.name(), slot.shape_text(), domain.rows, domain.columns);
}

/// Refuses a domain of which a tile sees too little for what the program writes to `view`.
void check_reach(const Parameter& view, tile::Extents domain) {
  for (const int axis : {tile::row_axis, tile::column_axis}) {
    const std::int64_t reach = view.reach[axis];
    if (reach == 0 || domain[axis] <= reach) continue;
    const char* unit = axis == tile::row_axis ? "rows" : "columns";
    const std::int64_t per = view.view.per[axis];
    if (per == 0 || per > reach) {
      refuse(
          "an entry of {0} stands for {1} {2} of the domain, but is computed from only {3}; give "
          "the tile at least {1} {2}, or the view an entry for each {3}",
          view.name, per == 0 ? domain[axis] : per, unit, reach);
    }
    refuse(
        "{0} depends on a reduction across the tile's {3} {2}, but the domain has {1}; to reduce "
        "them all, give the tile at least {1} {2}, and to reduce blocks of {3}, give it {4}",
        view.name, domain[axis], unit, reach, 2 * reach);
  }
}

int contiguous_axis(const Parameter& view) {
  return view.view.transposed ? tile::row_axis : tile::column_axis;
}

/// Lowers the alignment along `axis` to what divides `length`.
void lower_alignment(Job& job, int axis, std::int64_t length) {
  std::uint8_t& align = axis == tile::row_axis ? job.spec.row_align : job.spec.align;
  align = std::min(align, alignment_of(length));
}

/// The run of the domain's elements that all of a launch's slices hold.
struct Run {
  std::int64_t start = 0;
  std::int64_t length = -1;  ///< Until the first slice gives it.
};

std::int64_t start_of(double value, std::int64_t elements) {
  if (value != std::trunc(value) || value < 0 || value > static_cast<double>(elements)) {
    refuse("the slices start at {}, but must start at a whole number from 0 to {}", value,
           elements);
  }
  return static_cast<std::int64_t>(value);
}

void bind_slice(Job& job, const Parameter& view, NamedSlot slot, Run& run) {
  check_dtype(slot, view);
  if (run.length < 0) run.length = slot->elements();
  const std::int64_t length = run.length;
  check_elements(slot, slot->dtype, length);
  if (length > job.domain.elements() - run.start) {
    refuse("{} has {} elements and starts at {}, but the domain ends at {}", slot.name(), length,
           run.start, job.domain.elements());
  }
  const std::int64_t width = job.domain.whole.columns;
  const Matrix matrix(slot, 1, length, length);
  job.call.bind(operand_at(view.operand, job.spec), matrix,
                view.written ? Access::write : Access::read, bytes_of(slot->dtype, width));
  lower_alignment(job, tile::column_axis, alignment_of(matrix) | run.start | length | width);
}

/// Does nothing unless some of `tensors` are grouped.
void bind_members(Job& job, const codegen::UserProgram& program,
                  std::span<const tilecast_tensor> tensors) {
  boost::container::static_vector<NamedTensor, codegen::max_operands> grouped;
  std::int64_t shared = 0;
  tile::Extents least{1, 1};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Parameter& view = program.views[i];
    const NamedTensor tensor(tensors[i], view.name.c_str());
    if (tensor->members == 0)
      shared |= std::int64_t{1} << i;
    else
      grouped.push_back(tensor);
    if (is_paired(view.format)) least[contiguous_axis(view)] = 2;
  }
  if (grouped.empty()) return;
  job.spec.shared_views = shared;
  const std::size_t first = check_members(program, job.spec);
  const tile::Extents whole = job.domain.whole;
  const NamedSlot data = data_of(tensors[first], program.views[first].name.c_str());
  check_capacity(data, whole);
  const Domain& domain = job.domain = bind_domain(job.call, data, {grouped.data(), grouped.size()});
  for (const int axis : {tile::row_axis, tile::column_axis}) {
    if (axis == tile::row_axis && !program.needs.transposes) continue;
    const std::int64_t promise = std::max(domain.promise, least[axis]);
    const bool varies = axis == tile::row_axis ? domain.rows_vary : domain.widths_vary;
    const std::int64_t length = varies ? promise : domain.member()[axis];
    if (length % least[axis] != 0)
      refuse("E2M1 is stored two to a byte, but the members' lines of it have {} elements", length);
    lower_alignment(job, axis, length | (domain.has_offsets ? promise : 0));
  }
}

/// A grouped tensor: one row, whose pitch is its size.
void bind_grouped(Job& job, const Parameter& view, NamedSlot slot) {
  const codegen::ViewShape& shape = view.view;
  const std::int64_t all = slot->elements();
  check_dtype(slot, view);
  check_elements(slot, slot->dtype, all);
  const bool is_cell = shape.per == tile::Extents{0, 0} && shape.pad == tile::Extents{1, 1};
  if (has_each_element(shape)) {
    check_capacity(slot, job.domain.whole);
  } else if (const std::int64_t needed = is_cell ? job.domain.members : job.domain.entries(shape);
             all < needed) {
    refuse("{} has shape {}, but these members may need {} entries", slot.name(), slot.shape_text(),
           needed);
  }
  job.spec.wide = job.spec.wide || all >= std::int64_t{1} << 31;
  job.call.bind(operand_at(view.operand, job.spec), Matrix(slot, 1, all, all),
                view.written ? Access::write : Access::read, bytes_of(slot->dtype, all));
  if (!has_vector_accesses(shape)) return;
  // Padding to a power of two keeps a line's length a multiple of what it was.
  const std::int64_t pad = shape.pad[contiguous_axis(view)];
  lower_alignment(job, contiguous_axis(view),
                  alignment_of(Matrix(slot, 1, all, pad == tile::lowest_bit(pad) ? 0 : pad)));
}

void bind_view(Job& job, const Parameter& view, NamedSlot slot) {
  const auto operand = operand_at(view.operand, job.spec);
  if (view.format == codegen::Format::int64 && view.view.per == tile::Extents{0, 0}) {
    check_vector(slot, TILECAST_DTYPE_INT64, 2);
    return job.call.bind(operand, slot, Access::read);
  }
  tile::Extents domain = job.domain.member();
  if (view.view.wrap != 0) domain.columns = view.view.wrap;
  if (view.count >= 0) {
    domain.rows =
        static_cast<std::int64_t>(job.call.place(operand_at(view.count, job.spec)).address);
    job.spec.wide = job.spec.wide || codegen::needs_wide_indices(domain.rows, domain.columns);
  }
  const Matrix matrix = matrix_of(slot, view, domain);
  if (is_paired(view.format) && (matrix.width | matrix.stride) % 2 != 0) {
    refuse("{} is {}, stored two to a byte, so its width and row stride must be even", slot.name(),
           dtype_name(slot->dtype));
  }
  job.call.bind(operand, matrix, view.written ? Access::write : Access::read);
  if (!codegen::has_vector_accesses(view.view)) return;
  const int axis = contiguous_axis(view);
  // The members' lengths have had their say.
  lower_alignment(job, axis,
                  alignment_of(matrix) | (job.domain.grouped() ? 0 : job.domain.whole[axis]));
}

/// A total's partial sums, and the caller's vector for their sum.
struct Total {
  Place partials;
  tile::Extents shape;
  Matrix sums;
};

Total bind_total(Job& job, const Parameter& view, NamedSlot slot, Plan& plan) {
  Parameter result = view;
  result.view.per.rows = 0;
  const Matrix sums = matrix_of(slot, result, job.domain.whole);
  job.call.include(sums, Access::write, bytes_of(slot->dtype, 1));
  const tile::Extents shape = codegen::stored_shape(view.view, job.domain.whole);
  const Place partials =
      dense_place(workspace_start + plan.workspace_size, view.format, shape.columns);
  job.call.bind(operand_at(view.operand, job.spec), partials);
  if (shape.columns > 1) lower_alignment(job, tile::column_axis, shape.columns);
  plan.workspace_size += padded_part(shape.rows * partials.pitch);
  return {partials, shape, sums};
}

void add_section(Plan& plan, Job& job, const Program::Section& section, tile::Extents domain,
                 std::span<const tilecast_tensor> given, std::span<const double> scalars) {
  const codegen::UserProgram& kernel = *section.kernel;
  if (kernel.slot.kind != codegen::ProgramKind::kernel) {
    refuse("the program has a tile.result, so it runs only inside a GEMM; set it in a config");
  }
  if (kernel.needs.width != 0) domain.columns = kernel.needs.width;
  const auto [rows, width] = domain;
  if (rows < 0 || width < 0 || width > codegen::max_elements ||
      rows > codegen::max_elements / std::max<std::int64_t>(width, 1)) {
    refuse("the domain is [{}, {}], but must have from 0 to {} elements", rows, width,
           codegen::max_elements);
  }
  check_swaps(kernel, width);
  boost::container::static_vector<tilecast_tensor, codegen::max_operands> tensors;
  for (const std::size_t position : section.tensors) tensors.push_back(given[position]);
  job.domain.whole = domain;
  job.spec.operation = codegen::Operation::program;
  job.spec.program = kernel.hash;
  job.spec.wide = codegen::needs_wide_indices(rows + max_view_padding, width + max_view_padding);
  bind_members(job, kernel, {tensors.data(), tensors.size()});
  job.describe_domain();
  for (std::size_t i = 0; i < kernel.scalars.size(); ++i) {
    bind_scalar(job.call, operand_at(kernel.scalars[i].operand, job.spec), kernel, i, scalars,
                section.scalars[i]);
  }
  const bool sliced = std::ranges::any_of(kernel.views, &Parameter::slice);
  Run run{.start = sliced ? start_of(scalars.back(), rows * width) : 0};
  boost::container::static_vector<Total, max_steps> totals;
  bool writes = false;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Parameter& view = kernel.views[i];
    const NamedTensor tensor(tensors[i], view.name.c_str());
    const NamedSlot slot = tensor[TILECAST_SLOT_DATA];
    if (!job.empty()) check_reach(view, job.domain.member());
    if (view.slice) {
      bind_slice(job, view, slot, run);
    } else if (view.partial) {
      totals.push_back(bind_total(job, view, slot, plan));
    } else if (tensor->members != 0) {
      bind_grouped(job, view, slot);
    } else {
      bind_view(job, view, slot);
    }
    writes = writes || (view.written && slot->elements() != 0);
  }
  if (sliced) {
    job.call.arguments.set_run(operand_at(kernel.views.size() + kernel.scalars.size(), job.spec),
                               run.start, run.length);
    job.call.scalars.push_back({.name = "the start of the slices",
                                .value = scalars.back(),
                                .operand = Buffer::no_operand,
                                .position = static_cast<std::uint8_t>(scalars.size() - 1),
                                .whole = true,
                                .locates = true});
  }
  if ((writes || kernel.asserts()) && !job.empty()) {
    add_step(plan, job).scalars = {job.call.scalars.data(), job.call.scalars.size()};
  }
  for (const auto& [partials, shape, sums] : totals) {
    if (!job.empty()) {
      add_row_sum(plan, job, partials, shape, sums);
    } else if (sums.width != 0) {
      const Place whole = dense_place(sums.address(), format_of(sums.slot->dtype), sums.width);
      plan.add_fill(whole, 1, static_cast<std::int64_t>(whole.pitch), job.call);
    }
  }
}

}  // namespace

void launch_program(const std::shared_ptr<const Program>& program, tile::Extents domain,
                    std::span<const tilecast_tensor> tensors, std::span<const double> scalars,
                    tilecast_stream stream) {
  const bool sliced =
      std::ranges::any_of(program->sections.front().kernel->views, &Parameter::slice);
  const std::size_t scalar_count = program->scalars.size() + (sliced ? 1 : 0);
  if (tensors.size() != program->tensors.size() || scalars.size() != scalar_count) {
    refuse("the call has {} tensor(s) and {} scalar(s), but the program takes {} and {}",
           tensors.size(), scalars.size(), program->tensors.size(), scalar_count);
  }
  Plan plan;
  plan.program = program;
  boost::container::static_vector<Job, max_sections> jobs;
  for (const Program::Section& section : program->sections) {
    add_section(plan, jobs.emplace_back(), section, domain, tensors, scalars);
  }
  if (plan.steps.empty() && plan.fills.empty()) return;
  if (jobs.size() == 1) return run(plan, jobs.front().call.device(stream), stream);
  // What one section writes may not be what another reads under another name.
  Call whole;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const NamedTensor tensor(tensors[i], program->tensors[i].name.c_str());
    if (tensor->members != 0)
      refuse("{} is grouped, but the program has several sections", tensor.name);
    whole.include(Matrix(tensor[TILECAST_SLOT_DATA]),
                  program->tensors[i].written ? Access::write : Access::read, 1);
  }
  for (const Job& job : jobs) job.call.check_addresses();
  for (Step& step : plan.steps) step.buffers = whole.buffers();
  for (Step& fill : plan.fills) fill.buffers = whole.buffers();
  run(plan, whole.device(stream), stream);
}

}  // namespace tilecast::runtime
