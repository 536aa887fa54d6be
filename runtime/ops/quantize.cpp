// The kernels of a quantization. Most are one; codegen/spec/kernel_spec.h says why some are more.
#include <bit>

#include "runtime/ops/checks.h"
#include "runtime/ops/fusions.h"
#include "runtime/ops/jobs.h"
#include "runtime/ops/operations.h"
#include "runtime/ops/row_sum.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;

/// Whether a gated backward activation is in place. Each half of its result needs both halves of
/// the input, so it goes to the workspace first.
bool overwrites_halves(const Job& job) {
  const KernelSpec& spec = job.spec;
  if (!spec.prologue.gated || !spec.prologue.backward || !spec.rowwise) return false;
  const auto output = job.call.place(operands::output).address;
  return spec.output == spec.input && output != 0 &&
         output == job.call.place(operands::input).address;
}

std::size_t bytes_of_one_sum(const Job& job) {
  const auto [rows, width] = job.domain.whole;
  return padded_part(partial_rows(rows) * width * sizeof(float));
}

/// The workspace starts with these, and then has the result of a prologue that is staged.
std::size_t partials_bytes(const Job& job) {
  const int sums = job.spec.prologue.column_sums();
  return sums == 0 ? 0 : sums * bytes_of_one_sum(job);
}

/// Writes the prologue's result in the input's format.
KernelSpec prologue_kernel(const KernelSpec& whole) {
  KernelSpec spec;
  spec.width = whole.width;
  spec.prologue = whole.prologue;
  spec.input = spec.output = whole.input;
  spec.size = whole.size;
  spec.align = whole.align;
  spec.noop = whole.noop;
  spec.wide = whole.wide;
  spec.hides_nan = whole.hides_nan;
  return spec;
}

void add_directions(Plan& plan, const Job& job, const KernelSpec& spec) {
  if (is_current(spec.scale)) add_amax_kernels(plan, job, spec);
  if (!spec.rowwise || !columnwise_runs_alone(spec)) {
    add_step(plan, job, spec);
    return;
  }
  KernelSpec rowwise = spec;
  rowwise.columnwise = codegen::Columnwise::no;
  rowwise.row_align = KernelSpec().row_align;
  rowwise.hadamard = rowwise.columnwise_amax = false;
  add_step(plan, job, rowwise);
  KernelSpec columnwise = spec;
  columnwise.rowwise = columnwise.amax = false;
  add_step(plan, job, columnwise);
}

}  // namespace

std::size_t workspace_size(const Job& job) {
  const bool stages = prologue_runs_alone(job.spec) || overwrites_halves(job);
  const std::int64_t staged = stages ? job.domain.elements() : 0;
  return workspace_bytes(partials_bytes(job) +
                         padded_part(bytes_of(dtype_of(job.spec.input), staged)));
}

void add_quantize_kernels(Plan& plan, const Job& job, const KernelSpec& spec) {
  const bool copies = overwrites_halves(job);
  if (!copies && !prologue_runs_alone(spec)) return add_directions(plan, job, spec);
  const Place staged = dense_place(workspace_start + partials_bytes(job), spec.input, spec.width);
  add_step(plan, job, copies ? spec : prologue_kernel(spec))
      .arguments.set(operands::output, staged);
  KernelSpec rest = copies ? prologue_kernel(spec) : spec;
  rest.prologue = {};
  const std::size_t first = plan.steps.size();
  add_directions(plan, job, rest);
  for (std::size_t i = first; i < plan.steps.size(); ++i) {
    plan.steps[i].arguments.set(operands::input, staged);
  }
}

void quantize(NamedTensor input, NamedTensor output, const Config& config, tilecast_stream stream) {
  Job job;
  prepare_quantize(job, input, output, config);
  const KernelSpec& spec = job.spec;
  const auto for_each_sum = [&](const auto& visit) {
    std::uint64_t address = workspace_start;
    for (const ColumnSums& each : column_sums(config)) {
      if (!(spec.prologue.*each.flag)) continue;
      visit(each, dense_place(address, codegen::Format::fp32, spec.width));
      address += bytes_of_one_sum(job);
    }
  };
  for_each_sum(
      [&](const ColumnSums& each, Place partials) { job.call.bind(each.partials, partials); });
  Plan plan;
  plan.need_workspace(workspace_size(job), config, job.call);
  if (!job.empty()) {
    add_quantize_kernels(plan, job, spec);
  } else if (clears_only(job)) {
    add_step(plan, job, clear_kernel(spec));
  }
  for_each_sum([&](const ColumnSums& each, Place partials) {
    // Summing a row of zeros, unlike filling the result, obeys the no-op flag.
    if (job.empty())
      plan.add_fill(partials, 1, static_cast<std::int64_t>(partials.pitch), job.call);
    add_row_sum(plan, job, partials, {partial_rows(job.domain.whole.rows), spec.width},
                Matrix(data_of(each.tensor, each.name), 1, spec.width, spec.width));
  });
  if (!plan.steps.empty()) run(plan, job.call.device(stream), stream);
}

}  // namespace tilecast::runtime
