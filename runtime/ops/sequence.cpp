#include "runtime/ops/sequence.h"

namespace tilecast::runtime {
namespace {

using codegen::Operand;

void launch_over(const Kernel& kernel, const Domain& domain, codegen::Arguments& arguments,
                 tilecast_stream stream) {
  arguments[codegen::rows_argument] = domain.member().rows;
  arguments[codegen::width_argument] = domain.member().columns;
  arguments[codegen::members_argument] = domain.members;
  kernel.launch(domain.blocks(kernel.description), arguments, stream);
}

}  // namespace

Sequence::Kernels Sequence::find(Device& device) {
  const codegen::Target target = device.info().target;
  for (codegen::KernelSpec& spec : specs_) spec.target = target;
  Kernels kernels(specs_.size());
  find_kernels(device, {specs_.data(), specs_.size()}, {kernels.data(), kernels.size()});
  return kernels;
}

void Sequence::launch(Device& device, Job& job, tilecast_stream stream) {
  const Kernels kernels = find(device);
  for (std::size_t step = 0; step < kernels.size(); ++step) {
    const auto& [input, output] = detours_[step];
    const bool on_cells = works_on_cells(specs_[step]);
    if (!on_cells && input.address == 0 && output.address == 0) {
      launch_over(*kernels[step], job.domain, job.call.arguments, stream);
      continue;
    }
    codegen::Arguments arguments = job.call.arguments;
    Domain domain = job.domain;
    if (input.address != 0) set_place(arguments, Operand::input, input);
    if (output.address != 0) set_place(arguments, Operand::output, output);
    if (on_cells) {
      domain = {.whole = {domain.cells(), 1}};
      for (const Operand cells : {Operand::scale, Operand::amax, Operand::columnwise_amax}) {
        set_place(arguments, cells, {job.call.place(cells).address, sizeof(float)});
      }
    } else if (specs_[step].operation == codegen::Operation::sum_rows) {
      domain.whole.rows = partial_rows(domain.whole.rows);
    }
    launch_over(*kernels[step], domain, arguments, stream);
  }
}

}  // namespace tilecast::runtime
