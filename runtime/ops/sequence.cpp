#include "runtime/ops/sequence.h"

#include "runtime/manifest/record.h"
#include "runtime/tuning/hooks.h"

namespace tilecast::runtime {
namespace {

using codegen::Operand;

Domain domain_of(const codegen::KernelSpec& spec, const Domain& call) {
  if (works_on_cells(spec)) return {.whole = {call.cells(), 1}};
  if (spec.operation != codegen::Operation::sum_rows) return call;
  return {.whole = {partial_rows(call.whole.rows), call.whole.columns}};
}

}  // namespace

void launch_over(const Kernel& kernel, const Domain& domain, codegen::Arguments& arguments,
                 tilecast_stream stream) {
  arguments[codegen::rows_argument] = domain.member().rows;
  arguments[codegen::width_argument] = domain.member().columns;
  arguments[codegen::members_argument] = domain.members;
  kernel.launch(domain.blocks(kernel.description), arguments, stream);
}

Sequence::Kernels Sequence::find(Device& device) {
  const codegen::Target target = device.info().target;
  for (codegen::KernelSpec& spec : specs_) spec.target = target;
  record({specs_.data(), specs_.size()});
  Kernels kernels(specs_.size());
  find_kernels(device, {specs_.data(), specs_.size()}, {kernels.data(), kernels.size()});
  return kernels;
}

void Sequence::launch(Device& device, Job& job, tilecast_stream stream) {
  if (any_tuning()) tune_sequence(*this, device, job, stream);
  if (any_choices()) apply_choices(*this, device, job);
  launch(find(device), job.domain, job.call.arguments, stream);
}

void Sequence::launch(const Kernels& kernels, const Domain& whole, codegen::Arguments& bound,
                      tilecast_stream stream) const {
  // The first kernel's grid is checked by its launch.
  for (std::size_t step = 1; step < kernels.size(); ++step) {
    kernels[step]->check_grid(domain_of(specs_[step], whole).blocks(kernels[step]->description));
  }
  for (std::size_t step = 0; step < kernels.size(); ++step) {
    const auto& [input, output] = detours_[step];
    const Domain domain = domain_of(specs_[step], whole);
    const bool on_cells = works_on_cells(specs_[step]);
    if (!on_cells && input.address == 0 && output.address == 0) {
      launch_over(*kernels[step], domain, bound, stream);
      continue;
    }
    codegen::Arguments arguments = bound;
    if (input.address != 0) set_place(arguments, Operand::input, input);
    if (output.address != 0) set_place(arguments, Operand::output, output);
    if (on_cells) {
      for (const Operand cells : {Operand::scale, Operand::amax, Operand::columnwise_amax}) {
        set_place(arguments, cells,
                  {bound[codegen::value_argument(static_cast<std::size_t>(cells))], sizeof(float)});
      }
    }
    launch_over(*kernels[step], domain, arguments, stream);
  }
}

}  // namespace tilecast::runtime
