// Memory for steps that have none, so that the plans of a manifest can be tuned.
#pragma once

#include <deque>
#include <random>
#include <vector>

#include "runtime/tuning/scratch.h"

namespace tilecast::runtime {

/// Binds what each step's signature asks for to random numbers of about unit size, which are
/// positive unless they are a matrix of data. Steps share an operand that has the same shape.
class RandomOperands {
 public:
  explicit RandomOperands(Device& device) : device_(device) {}
  /// The steps' specs have their target, and they may be run while this lives.
  void bind(std::span<Step> steps);

 private:
  void bind_program(Step& step);
  void bind_gemm(Step& step);
  void bind_repacked_weights(Step& step, std::int64_t k);
  void bind_epilogue(Step& step);
  void bind_tables(Step& step);
  /// Returns the pitch. An operand that is in the workspace stays there.
  std::uint64_t bind(Step& step, codegen::Operand operand, codegen::Format format,
                     tile::Extents shape, Access access = Access::read);
  void randomize(char* memory, std::size_t bytes, codegen::Format format, bool has_signs);

  Device& device_;
  std::deque<DeviceMemory> memory_;
  std::vector<Buffer> buffers_;
  std::vector<std::int32_t> batch_rows_;
  std::mt19937 generator_;  // NOLINT(bugprone-random-generator-seed): the same in every run.
};

}  // namespace tilecast::runtime
