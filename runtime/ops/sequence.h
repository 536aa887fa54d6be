// The kernels of one operation, in order.
#pragma once

#include "runtime/jit/kernel_cache.h"
#include "runtime/ops/job.h"

namespace tilecast::runtime {

/// Allocates nothing.
class Sequence {
 public:
  static constexpr std::size_t max_kernels = max_chain_length;
  using Kernels = boost::container::static_vector<const Kernel*, max_kernels>;

  /// Where a kernel reads and writes, if not where the call's input and output are.
  struct Detour {
    Place input;
    Place output;
  };

  Sequence() = default;
  explicit Sequence(const codegen::KernelSpec& spec) { add(spec); }

  void add(const codegen::KernelSpec& spec, const Detour& detour = {}) {
    specs_.push_back(spec);
    detours_.push_back(detour);
  }

  [[nodiscard]] bool empty() const { return specs_.empty(); }
  [[nodiscard]] const codegen::KernelSpec& spec(std::size_t step) const { return specs_[step]; }
  [[nodiscard]] std::size_t size() const { return specs_.size(); }
  std::span<codegen::KernelSpec> specs() { return {specs_.data(), specs_.size()}; }
  std::span<Detour> detours() { return {detours_.data(), detours_.size()}; }

  /// Finds all the kernels, building those that are missing side by side.
  Kernels find(Device& device);

  /// Finds all the kernels, and only then launches them, back to back.
  void launch(Device& device, Job& job, tilecast_stream stream);

  /// Launches `kernels` in place of those that find() gives.
  void launch(const Kernels& kernels, const Domain& whole, const codegen::Arguments& bound,
              tilecast_stream stream) const;

 private:
  /// Gives the step's domain, and moves `arguments` to where the step reads and writes.
  Domain aim(std::size_t step, const Domain& whole, codegen::Arguments& arguments) const;
  bool launch_as_chain(Device& device, const Kernels& kernels, const Job& job,
                       tilecast_stream stream) const;

  boost::container::static_vector<codegen::KernelSpec, max_kernels> specs_;
  boost::container::static_vector<Detour, max_kernels> detours_;
};

/// Adds the domain to `arguments`, and launches the kernel with a grid that covers it.
void launch_over(const Kernel& kernel, const Domain& domain, codegen::Arguments& arguments,
                 tilecast_stream stream);

/// Checks the addresses of a job that is one kernel, and launches it.
inline void launch(Job& job, tilecast_stream stream) {
  Sequence(job.spec).launch(job.call.device(stream), job, stream);
}

/// Whether the kernel works on scale and amax slots alone, with a row for each member.
inline bool works_on_cells(const codegen::KernelSpec& spec) {
  return spec.operation == codegen::Operation::clear_amax ||
         spec.operation == codegen::Operation::scale_from_amax;
}

/// The rows of partial sums that a bias gradient over `rows` rows has; for no rows, one of zeros.
inline std::int64_t partial_rows(std::int64_t rows) {
  return rows == 0 ? 1 : (rows - 1) / codegen::bias_partial_rows + 1;
}

}  // namespace tilecast::runtime
