// The amax pass, and the scale that follows from it.
#include "runtime/ops/checks.h"
#include "runtime/ops/fusions.h"
#include "runtime/ops/jobs.h"
#include "runtime/ops/operations.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {

using codegen::KernelSpec;
using codegen::Operation;

void bind_amaxes(Job& job, NamedTensor output, Access access) {
  const NamedSlot amax = output[TILECAST_SLOT_AMAX];
  const NamedSlot columnwise = output[TILECAST_SLOT_COLUMNWISE_AMAX];
  const auto in_use = [&](NamedSlot slot) {
    return job.empty() ? slot->data != nullptr : slot->present();
  };
  job.spec.amax = in_use(amax);
  job.spec.columnwise_amax = in_use(columnwise);
  if (job.spec.amax) job.bind_cells(operands::amax, amax, access);
  if (job.spec.columnwise_amax) {
    job.bind_cells(operands::columnwise_amax, columnwise, access);
    // An amax pass only raises them, so one number given as both gets the larger.
    if (!job.spec.hadamard || job.spec.operation == Operation::amax) {
      job.call.allow_identical(operands::amax, operands::columnwise_amax);
    }
  }
}

KernelSpec clear_kernel(const KernelSpec& spec) {
  KernelSpec clear;
  clear.operation = Operation::clear_amax;
  clear.width = 1;
  clear.amax = spec.amax;
  clear.columnwise_amax = spec.columnwise_amax;
  clear.noop = spec.noop;
  if (spec.members == codegen::Members::list) clear.members = spec.members;
  return clear;
}

void add_amax_kernels(Plan& plan, const Job& job, const KernelSpec& spec) {
  add_step(plan, job, clear_kernel(spec));
  KernelSpec amax = spec;
  amax.operation = Operation::amax;
  add_step(plan, job, amax);
}

void prepare_amax(Job& job, NamedTensor input, NamedTensor output, const Config& config) {
  const NamedSlot source = input[TILECAST_SLOT_DATA];
  job.spec.operation = Operation::amax;
  job.spec.input = plain_format(source);
  job.spec.hadamard = config.hadamard;
  describe_scaling(output, job.spec);
  job.domain = bind_domain(job.call, source, output);
  bind_prologue_inputs(job, source, config);
  bind_amaxes(job, output, Access::write);
  const bool has_columnwise = output[TILECAST_SLOT_COLUMNWISE_AMAX]->present();
  if (config.hadamard) {
    if (!has_columnwise) {
      refuse("the Hadamard transform (config.hadamard) needs {}, which is not set",
             output[TILECAST_SLOT_COLUMNWISE_AMAX].name());
    }
    bind_hadamard(job, source, config);
  } else if (!has_columnwise) {
    check_vector(output[TILECAST_SLOT_AMAX], TILECAST_DTYPE_FP32, job.domain.cells());
  }
  job.bind_noop(config);
}

void compute_amax(NamedTensor input, NamedTensor output, const Config& config,
                  tilecast_stream stream) {
  Job job;
  prepare_amax(job, input, output, config);
  Plan plan;
  if (clears_only(job)) add_step(plan, job, clear_kernel(job.spec));
  if (!job.empty()) add_amax_kernels(plan, job, job.spec);
  if (!plan.steps.empty()) run(plan, job.call.device(stream), stream);
}

void compute_scale(NamedTensor tensor, const Config& config, tilecast_stream stream) {
  if (tensor->recipe != TILECAST_RECIPE_PER_TENSOR) {
    refuse("{} has no scale of its own: its recipe must be per-tensor", tensor.name);
  }
  Job job;
  job.domain.members = tensor->members;
  job.spec.operation = Operation::scale_from_amax;
  job.spec.width = 1;
  job.spec.output = quantized_format(leading_data(tensor));
  job.spec.power_of_two = config.power_of_two_scales;
  job.spec.hides_nan = config.hide_nan;
  job.bind_cells(operands::amax, tensor[TILECAST_SLOT_AMAX], Access::read);
  job.bind_cells(operands::scale, tensor[TILECAST_SLOT_SCALE], Access::write);
  job.call.bind(operands::epsilon, config.amax_epsilon);
  job.bind_noop(config);
  launch(job, stream);
}

}  // namespace tilecast::runtime
