#include "runtime/ops/workspace.h"

#include <bit>

#include "runtime/ops/checks.h"
#include "runtime/ops/sequence.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

constexpr std::size_t part_alignment = 128;

}  // namespace

std::size_t padded_part(std::size_t bytes) {
  return (bytes + part_alignment - 1) / part_alignment * part_alignment;
}

std::size_t workspace_bytes(std::size_t bytes) { return bytes == 0 ? 0 : part_alignment + bytes; }

bool overwrites_halves(const Job& job) {
  const codegen::KernelSpec& spec = job.spec;
  if (!spec.prologue.gated || !spec.prologue.backward || !spec.rowwise) return false;
  const auto output = job.call.place(codegen::Operand::output).address;
  return spec.output == spec.input && output != 0 &&
         output == job.call.place(codegen::Operand::input).address;
}

WorkspacePlan::WorkspacePlan(const Job& job) {
  const auto [rows, width] = job.domain.whole;
  if (job.spec.prologue.bias_gradient) partials = partial_rows(rows) * width * sizeof(float);
  if (prologue_runs_alone(job.spec) || overwrites_halves(job))
    staged = bytes_of(dtype_of(job.spec.input), rows * width);
}

std::size_t WorkspacePlan::bytes() const {
  return workspace_bytes(padded_part(partials) + padded_part(staged));
}

Workspace::Workspace(Call& call, const Config& config, std::size_t bytes) : bytes_(bytes) {
  if (config.workspace == nullptr || bytes_ == 0) return;
  const NamedSlot supplied = data_of(config.workspace, "config.workspace");
  check_elements(supplied, supplied->dtype, supplied->elements());
  const std::size_t found = bytes_of(supplied->dtype, supplied->elements());
  if (found < bytes) {
    refuse("{} has {} bytes, but this call needs {}", supplied.name(), found, bytes);
  }
  call.include(supplied, 1);
  memory_ = supplied->data;
}

Workspace::~Workspace() {
  if (lender_ == nullptr) return;
  try {
    lender_->give_back(memory_, stream_);
  } catch (const Error& error) {
    log(LogLevel::warn, "{}", error.what());
  }
}

char* Workspace::acquire(Device& device, tilecast_stream stream) {
  if (memory_ == nullptr && bytes_ != 0) {
    memory_ = device.borrow(bytes_, stream);
    lender_ = &device;
    stream_ = stream;
  }
  const auto address = std::bit_cast<std::uintptr_t>(memory_);
  return static_cast<char*>(memory_) + (padded_part(address) - address);
}

}  // namespace tilecast::runtime
