// Tuning for the kernels of quantizers.
#include "runtime/ops/sequence.h"
#include "runtime/tuning/candidates.h"
#include "runtime/tuning/choices.h"
#include "runtime/tuning/hooks.h"
#include "runtime/tuning/session.h"

namespace tilecast::runtime {
namespace {

using codegen::KernelSpec;
using codegen::Operand;

TuningSizes sizes_of(const Domain& domain) {
  return {.rows = domain.widths_vary ? domain.elements() : domain.whole.rows,
          .batches = domain.members};
}

std::uint64_t& address_of(codegen::Arguments& arguments, Operand operand) {
  return arguments[codegen::value_argument(static_cast<std::size_t>(operand))];
}

/// A residual that is updated in place is then read where it is, and written elsewhere.
codegen::Arguments moved_arguments(codegen::Arguments arguments, const ScratchSet& set) {
  const std::uint64_t gate_offset =
      address_of(arguments, Operand::gate) - address_of(arguments, Operand::input);
  for (std::size_t index = 0; index < static_cast<std::size_t>(Operand::epsilon); ++index) {
    const auto operand = static_cast<Operand>(index);
    std::uint64_t& address = address_of(arguments, operand);
    if (operand != Operand::input && operand != Operand::residual) set.move_output(address);
    set.move_input(address);
  }
  address_of(arguments, Operand::gate) = address_of(arguments, Operand::input) + gate_offset;
  address_of(arguments, Operand::noop) = set.lowered_flag;
  return arguments;
}

CallMemory memory_of(const Job& job) {
  CallMemory memory(job.call);
  for (Output& output : memory.outputs) {
    output.exact = job.spec.prologue.norm == codegen::Norm::none &&
                   !output.name.starts_with("config.bias_gradient");
  }
  return memory;
}

}  // namespace

void tune_sequence(const Sequence& sequence, Device& device, const Job& job,
                   tilecast_stream stream) {
  TuningSession* session = TuningSession::current();
  if (session == nullptr || job.empty()) return;
  const TuningSizes sizes = sizes_of(job.domain);
  for (std::size_t step = 0; step < sequence.size(); ++step) {
    KernelSpec spec = sequence.spec(step);
    spec.target = device.info().target;
    if (!is_tunable(spec) || !session->should_tune(device.info(), spec, sizes, stream)) continue;

    // The whole call is timed, as its kernels overlap. The others run as they will afterwards.
    Sequence others = sequence;
    apply_choices(others, device, job);
    const Sequence::Kernels kernels = others.find(device);
    const auto launch = [&](const KernelSpec& /*candidate*/, const Kernel& kernel,
                            const ScratchSet& set, tilecast_stream own_stream) {
      Sequence moved = sequence;
      for (Sequence::Detour& detour : moved.detours()) set.move_output(detour.output.address);
      Sequence::Kernels tried = kernels;
      tried[step] = &kernel;
      codegen::Arguments arguments = moved_arguments(job.call.arguments, set);
      moved.launch(tried, job.domain, arguments, own_stream);
    };
    session->tune({quantizer_candidates(spec), sizes, memory_of(job), launch}, device, stream);
  }
}

void apply_choices(Sequence& sequence, Device& device, const Job& job) {
  for (KernelSpec& spec : sequence.specs()) {
    if (is_tunable(spec)) apply_choice(device.info(), sizes_of(job.domain), spec);
  }
}

}  // namespace tilecast::runtime
