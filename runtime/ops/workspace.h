// The scratch memory of a quantization: the caller's, or borrowed from the device for one call.
#pragma once

#include "runtime/ops/job.h"

namespace tilecast::runtime {

/// The parts that a job needs, in bytes; each is dense.
struct WorkspacePlan {
  explicit WorkspacePlan(const Job& job);

  /// What a caller must supply, at any address.
  [[nodiscard]] std::size_t bytes() const;

  std::size_t partials = 0;  ///< Of the bias gradient.
  std::size_t staged = 0;    ///< The result of a prologue that runs alone.
};

class Workspace {
 public:
  /// Checks the caller's workspace, if there is one and the job needs any, and adds it to the call.
  Workspace(Job& job, const Config& config);
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  /// Borrowed memory goes back once the work that is on the stream by now is done.
  ~Workspace();

  /// Borrows memory if the caller gave none. Comes before the parts are asked for.
  void acquire(Device& device, tilecast_stream stream);

  [[nodiscard]] void* partials() const;
  [[nodiscard]] void* staged() const;

 private:
  WorkspacePlan plan_;
  void* memory_ = nullptr;
  Device* lender_ = nullptr;
  tilecast_stream stream_ = nullptr;
};

}  // namespace tilecast::runtime
