#include "runtime/ops/checks.h"
#include "runtime/ops/jobs.h"
#include "runtime/ops/scales.h"

namespace tilecast::runtime {

void prepare_dequantize(Job& job, NamedTensor input, NamedTensor output) {
  using codegen::Direction;
  const NamedSlot source = leading_data(input);
  const NamedSlot target = output[TILECAST_SLOT_DATA];
  codegen::KernelSpec& spec = job.spec;
  spec.operation = codegen::Operation::dequantize;
  spec.input = quantized_format(source);
  spec.output = plain_format(target);
  spec.rowwise = source.which() == TILECAST_SLOT_DATA;
  describe_scaling(input, spec);
  job.domain = bind_domain(job.call, target, input);
  job.describe_domain();
  if (spec.rowwise) {
    job.bind_matrix(operands::input, source, Access::read, target, job.domain.whole);
  } else {
    spec.columnwise = columnwise_storage(input);
    job.bind_columnwise(source, Access::read, target);
  }
  job.bind_matrix(operands::output, target, Access::write, source, job.domain.whole);
  if (job.empty()) return;

  bind_scales(job, input, spec.rowwise ? Direction::rowwise : Direction::columnwise, Access::read);
  if (spec.recipe == codegen::Recipe::nvfp4) {
    const NamedSlot columnwise = input[TILECAST_SLOT_COLUMNWISE_AMAX];
    const NamedSlot amax =
        !spec.rowwise && columnwise->present() ? columnwise : input[TILECAST_SLOT_AMAX];
    spec.amax = amax->present();
    if (spec.amax) job.bind_cells(operands::amax, amax, Access::read);
  }
}

}  // namespace tilecast::runtime
