#include "runtime/ops/workspace.h"

#include <bit>

#include "runtime/ops/checks.h"
#include "runtime/ops/sequence.h"
#include "runtime/support/error.h"
#include "runtime/support/log.h"

namespace tilecast::runtime {
namespace {

constexpr std::size_t part_alignment = 128;

std::size_t aligned(std::size_t bytes) {
  return (bytes + part_alignment - 1) / part_alignment * part_alignment;
}

}  // namespace

WorkspacePlan::WorkspacePlan(const Job& job) {
  const auto [rows, width] = job.domain.whole;
  if (job.spec.prologue.bias_gradient) partials = partial_rows(rows) * width * sizeof(float);
  if (prologue_runs_alone(job.spec)) staged = bytes_of(dtype_of(job.spec.input), rows * width);
}

std::size_t WorkspacePlan::bytes() const {
  return partials + staged == 0 ? 0 : part_alignment + aligned(partials) + aligned(staged);
}

Workspace::Workspace(Job& job, const Config& config) : plan_(job) {
  if (config.workspace == nullptr || plan_.bytes() == 0) return;
  const NamedSlot supplied = data_of(config.workspace, "config.workspace");
  check_vector(supplied, supplied->dtype, supplied->elements());
  const std::size_t bytes = bytes_of(supplied->dtype, supplied->elements());
  if (bytes < plan_.bytes()) {
    refuse("{} has {} bytes, but this call needs {}", supplied.name(), bytes, plan_.bytes());
  }
  job.call.include(supplied, 1);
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

void Workspace::acquire(Device& device, tilecast_stream stream) {
  if (memory_ != nullptr || plan_.bytes() == 0) return;
  memory_ = device.borrow(plan_.bytes(), stream);
  lender_ = &device;
  stream_ = stream;
}

void* Workspace::partials() const {
  const auto address = std::bit_cast<std::uintptr_t>(memory_);
  return static_cast<char*>(memory_) + (aligned(address) - address);
}

void* Workspace::staged() const { return static_cast<char*>(partials()) + aligned(plan_.partials); }

}  // namespace tilecast::runtime
