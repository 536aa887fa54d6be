// The scratch memory of a call: the caller's, or borrowed from the device meanwhile.
#pragma once

#include "runtime/ops/job.h"

namespace tilecast::runtime {

/// Rounds a part's size up, so that the next one is aligned too.
std::size_t padded_part(std::size_t bytes);

/// What a caller must supply, at any address, for padded parts of `bytes` in all.
std::size_t workspace_bytes(std::size_t bytes);

/// Whether a gated backward activation is in place. Each half of its result needs both halves of
/// the input, so it goes to the workspace first.
bool overwrites_halves(const Job& job);

/// The parts that a quantization needs, in bytes; each is dense.
struct WorkspacePlan {
  explicit WorkspacePlan(const Job& job);

  [[nodiscard]] std::size_t bytes() const;

  std::size_t partials = 0;  ///< Of the bias gradient.
  std::size_t staged = 0;    ///< The result of a prologue that runs alone, or overwrites halves.
};

class Workspace {
 public:
  /// Checks the caller's workspace, if there is one and the call needs any, and adds it to `call`.
  Workspace(Call& call, const Config& config, std::size_t bytes);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  /// Borrowed memory goes back once the work that is on the stream by now is done.
  ~Workspace();

  /// Borrows memory if the caller gave none. Returns where the first part starts.
  char* acquire(Device& device, tilecast_stream stream);

 private:
  std::size_t bytes_;
  void* memory_ = nullptr;
  Device* lender_ = nullptr;
  tilecast_stream stream_ = nullptr;
};

}  // namespace tilecast::runtime
