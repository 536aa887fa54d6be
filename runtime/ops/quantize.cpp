// The kernels of a quantization. Most are one; codegen/spec/kernel_spec.h says why some are more.
#include <bit>

#include "runtime/jit/thread_mode.h"
#include "runtime/ops/checks.h"
#include "runtime/ops/jobs.h"
#include "runtime/ops/operations.h"
#include "runtime/ops/workspace.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;

Place dense_place(const void* address, tilecast_dtype dtype, std::int64_t width) {
  return {std::bit_cast<std::uintptr_t>(address),
          static_cast<std::uint64_t>(bytes_of(dtype, width))};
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

void add_bias_sum(Sequence& sequence, const Job& job, NamedSlot sums) {
  const std::int64_t width = job.spec.width;
  KernelSpec spec;
  spec.operation = codegen::Operation::sum_rows;
  spec.width = width;
  spec.input = codegen::Format::fp32;
  spec.output = format_of(sums->dtype);
  spec.align = alignment_of(Matrix(sums, 1, width, width));
  spec.noop = job.spec.noop;
  spec.wide = codegen::needs_wide_indices(partial_rows(job.domain.whole.rows), width);
  sequence.add(spec, {{}, dense_place(sums->data, sums->dtype, width)});
}

void quantize_with_workspace(Job& job, const Config& config, tilecast_stream stream) {
  const KernelSpec& spec = job.spec;
  const WorkspacePlan plan(job);
  Workspace workspace(job.call, config, plan.bytes());
  Device& device = job.call.device(stream);
  char* const memory = workspace.acquire(device, stream);
  const Place partials = dense_place(memory, TILECAST_DTYPE_FP32, spec.width);
  job.call.bind(codegen::Operand::bias_partials, partials);
  const Place staged =
      dense_place(memory + padded_part(plan.partials), dtype_of(spec.input), spec.width);

  Sequence sequence;
  if (job.empty()) {
    if (clears_only(job)) sequence.add(clear_kernel(spec));
    // Summing a row of zeros, unlike filling the result, obeys the no-op flag.
    if (!only_prepares()) device.fill(memory, 0, partials.pitch, 1, partials.pitch, stream);
  } else if (overwrites_halves(job)) {
    sequence.add(spec, {{}, staged});
    KernelSpec copy = prologue_kernel(spec);
    copy.prologue = {};
    sequence.add(copy, {staged, {}});
  } else if (prologue_runs_alone(spec)) {
    sequence.add(prologue_kernel(spec), {{}, staged});
    KernelSpec plain = spec;
    plain.prologue = {};
    add_quantize_kernels(sequence, plain, staged);
  } else {
    add_quantize_kernels(sequence, spec);
  }
  if (spec.prologue.bias_gradient) {
    add_bias_sum(sequence, job, data_of(config.bias_gradient, "config.bias_gradient"));
  }
  sequence.launch(device, job, stream);
}

}  // namespace

void add_quantize_kernels(Sequence& sequence, const KernelSpec& spec, Place input) {
  if (is_current(spec.scale)) add_amax_kernels(sequence, spec);
  if (!spec.rowwise || !columnwise_runs_alone(spec)) {
    sequence.add(spec, {input, {}});
    return;
  }
  KernelSpec rowwise = spec;
  rowwise.columnwise = codegen::Columnwise::no;
  rowwise.row_align = KernelSpec().row_align;
  rowwise.hadamard = rowwise.columnwise_amax = false;
  sequence.add(rowwise, {input, {}});
  KernelSpec columnwise = spec;
  columnwise.rowwise = columnwise.amax = false;
  sequence.add(columnwise, {input, {}});
}

void quantize(NamedTensor input, NamedTensor output, const Config& config, tilecast_stream stream) {
  Job job;
  prepare_quantize(job, input, output, config);
  const bool stages = prologue_runs_alone(job.spec) || overwrites_halves(job);
  if (job.spec.prologue.bias_gradient || (!job.empty() && stages)) {
    quantize_with_workspace(job, config, stream);
  } else if (!job.empty()) {
    Sequence sequence;
    add_quantize_kernels(sequence, job.spec);
    sequence.launch(job.call.device(stream), job, stream);
  } else if (clears_only(job)) {
    Sequence(clear_kernel(job.spec)).launch(job.call.device(stream), job, stream);
  }
}

}  // namespace tilecast::runtime
