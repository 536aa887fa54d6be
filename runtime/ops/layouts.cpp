// Moving data and scales between layouts.
#include "runtime/ops/checks.h"
#include "runtime/ops/job.h"
#include "runtime/ops/operations.h"
#include "runtime/ops/scales.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Format;
using codegen::KernelSpec;
using codegen::Operand;

/// Any format of the right size serves to move elements.
Format format_to_move(NamedSlot data) {
  check_present(data);
  for (const Format format : {Format::e2m1, Format::e4m3, Format::bf16, Format::fp32}) {
    if (info(format).bits == dtype_bits(data->dtype)) return format;
  }
  refuse("{} is {}, but must have at most 32 bits", data.name(), dtype_name(data->dtype));
}

void check_convertible(NamedTensor input, NamedTensor output) {
  if (input->recipe == TILECAST_RECIPE_PER_TENSOR) {
    refuse("{} has the per-tensor recipe, which has no scale layout", input.name);
  }
  if (input->recipe == TILECAST_RECIPE_INT4) {
    refuse("{} has the INT4 recipe, whose scales are always row-major", input.name);
  }
  if (output->recipe != input->recipe) {
    refuse("{} has the {} recipe, but must have that of {}, {}", output.name,
           recipe_name(output->recipe), input.name, recipe_name(input->recipe));
  }
  if (input->recipe == TILECAST_RECIPE_PER_GROUP && output->group_size != input->group_size) {
    refuse("{} has group size {}, but must have that of {}, {}", output.name, output->group_size,
           input.name, input->group_size);
  }
  const NamedSlot data = leading_data(output);
  if (data->present() && logical_matrix(output) != logical_matrix(input)) {
    refuse("{} has shape {}, but must be unset or go with {}, which has shape {}", data.name(),
           data.shape_text(), leading_data(input).name(), leading_data(input).shape_text());
  }
}

/// Adds the kernel for the scales in the slot `which` of both tensors.
void add_conversion(Plan& plan, Job& job, NamedTensor input, NamedTensor output,
                    tilecast_slot which) {
  KernelSpec from = job.spec;
  KernelSpec spec = job.spec;
  describe_scaling(input, from);
  describe_scaling(output, spec);
  spec.rowwise = which == TILECAST_SLOT_SCALE_INV;
  if (!spec.rowwise) {
    from.columnwise = columnwise_storage(input);
    spec.columnwise = columnwise_storage(output);
  }
  spec.from_scales = from.scales;
  spec.from_columnwise = from.columnwise;
  // Each direction has operands of its own, so that all four buffers are checked together.
  const Operand source = spec.rowwise ? operands::input : operands::columnwise_data;
  const Operand target = spec.rowwise ? operands::output : operands::columnwise_scale_inv;
  if (!job.domain.grouped()) {
    check_scales_are_flat(input[which], input, from);
    check_scales_are_flat(output[which], input, spec);
  }
  bind_block_scales(job, source, input[which], from, Access::read);
  bind_block_scales(job, target, output[which], spec, Access::write);
  spec.wide = job.spec.wide;
  Arguments& arguments = add_step(plan, job, spec).arguments;
  arguments.set(operands::input, job.call.place(source));
  arguments.set(operands::output, job.call.place(target));
}

}  // namespace

void transpose(NamedTensor input, NamedTensor output, const Config& config,
               tilecast_stream stream) {
  const NamedSlot source = input[TILECAST_SLOT_DATA];
  const NamedSlot target = output[TILECAST_SLOT_DATA];
  check_not_grouped(input);
  check_not_grouped(output);
  Job job;
  job.spec.operation = codegen::Operation::transpose;
  job.spec.input = job.spec.output = format_to_move(source);
  check_present(target);
  check_same_dtype(target, source);
  job.domain = bind_domain(job.call, source, output);
  job.describe_domain();
  job.bind_matrix(operands::input, source, Access::read, source, job.domain.whole);
  job.bind_transposed(operands::output, target, Access::write, source, job.domain.whole);
  job.bind_noop(config);
  if (!job.empty()) launch(job, stream);
}

void convert_scales(NamedTensor input, NamedTensor output, tilecast_stream stream) {
  check_convertible(input, output);
  Job job;
  job.spec.operation = codegen::Operation::convert_scales;
  job.domain = bind_domain(job.call, leading_data(input), output);
  job.domain.whole = logical_matrix(input);
  job.domain.has_offsets = false;  // They place data, and scales lie back to back.
  job.describe_domain();
  if (job.empty()) return;

  constexpr std::array slots{TILECAST_SLOT_SCALE_INV, TILECAST_SLOT_COLUMNWISE_SCALE_INV};
  if (!output[slots[0]]->present() && !output[slots[1]]->present()) {
    refuse("neither {} nor {} is set", output[slots[0]].name(), output[slots[1]].name());
  }
  Plan plan;
  for (const tilecast_slot which : slots) {
    if (output[which]->present()) add_conversion(plan, job, input, output, which);
  }
  run(plan, job.call.device(stream), stream);
}

}  // namespace tilecast::runtime
