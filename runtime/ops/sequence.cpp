#include "runtime/ops/sequence.h"

#include "runtime/jit/thread_mode.h"
#include "runtime/manifest/record.h"
#include "runtime/support/log.h"
#include "runtime/tuning/hooks.h"

namespace tilecast::runtime {
namespace {

using codegen::Operand;

Domain domain_of(const codegen::KernelSpec& spec, const Domain& call) {
  if (works_on_cells(spec)) return {.whole = {call.cells(), 1}};
  if (spec.operation != codegen::Operation::sum_rows) return call;
  return {.whole = {partial_rows(call.whole.rows), call.whole.columns}};
}

void add_domain(const Domain& domain, codegen::Arguments& arguments) {
  arguments[codegen::rows_argument] = domain.member().rows;
  arguments[codegen::width_argument] = domain.member().columns;
  arguments[codegen::members_argument] = domain.members;
}

/// From here on the kernels outlast their launches, and a graph would only keep them from
/// overlapping the work before and after.
constexpr std::int64_t unchained_elements = std::int64_t{1} << 24;

}  // namespace

void launch_over(const Kernel& kernel, const Domain& domain, codegen::Arguments& arguments,
                 tilecast_stream stream) {
  add_domain(domain, arguments);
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
  const Kernels kernels = find(device);
  if (kernels.size() == 1 || !launch_as_chain(device, kernels, job, stream)) {
    launch(kernels, job.domain, job.call.arguments, stream);
  }
}

void Sequence::launch(const Kernels& kernels, const Domain& whole, const codegen::Arguments& bound,
                      tilecast_stream stream) const {
  // The first kernel's grid is checked by its launch.
  for (std::size_t step = 1; step < kernels.size(); ++step) {
    kernels[step]->check_grid(domain_of(specs_[step], whole).blocks(kernels[step]->description));
  }
  for (std::size_t step = 0; step < kernels.size(); ++step) {
    codegen::Arguments arguments = bound;
    launch_over(*kernels[step], aim(step, whole, arguments), arguments, stream);
  }
}

Domain Sequence::aim(std::size_t step, const Domain& whole, codegen::Arguments& arguments) const {
  const auto& [input, output] = detours_[step];
  if (input.address != 0) set_place(arguments, Operand::input, input);
  if (output.address != 0) set_place(arguments, Operand::output, output);
  if (works_on_cells(specs_[step])) {
    for (const Operand cells : {Operand::scale, Operand::amax, Operand::columnwise_amax}) {
      arguments[codegen::pitch_argument(static_cast<std::size_t>(cells))] = sizeof(float);
    }
  }
  return domain_of(specs_[step], whole);
}

bool Sequence::launch_as_chain(Device& device, const Kernels& kernels, const Job& job,
                               tilecast_stream stream) const {
  if (kernels.empty() || job.domain.elements() >= unchained_elements || only_prepares() ||
      log_enabled(LogLevel::debug)) {
    return false;
  }
  std::array<codegen::Arguments, max_kernels> arguments;
  std::array<Kernel::Parameters, max_kernels> parameters;
  std::array<ChainLink, max_kernels> links;
  for (std::size_t step = 0; step < kernels.size(); ++step) {
    const Kernel& kernel = *kernels[step];
    arguments[step] = job.call.arguments;
    const Domain domain = aim(step, job.domain, arguments[step]);
    const std::int64_t blocks = domain.blocks(kernel.description);
    if (blocks == 0 || blocks > max_blocks) return false;
    add_domain(domain, arguments[step]);
    kernel.point_at(arguments[step], parameters[step]);
    links[step] = {kernel.loaded.get(), static_cast<std::uint32_t>(blocks),
                   parameters[step].data()};
  }
  return device.launch_chain({links.data(), kernels.size()}, stream);
}

}  // namespace tilecast::runtime
