// The jobs that are timed, and their tensors in both interfaces.
#pragma once

#include <transformer_engine/transformer_engine.h>

#include <functional>
#include <vector>

#include "tilecast/tilecast.hpp"

namespace tilecast::bench {

/// A native tensor and one of the ABI, over the same memory.
struct Twin {
  explicit Twin(tilecast_recipe recipe = TILECAST_RECIPE_PER_TENSOR);

  /// Points a slot of both at new memory, which repeats `pattern`.
  Twin& add(tilecast_slot slot, Buffer buffer, const std::vector<uint16_t>& pattern = {0});
  /// The same, in the shape that the native tensor plans.
  Twin& add(tilecast_slot slot, const std::vector<uint16_t>& pattern = {0}) {
    return add(slot, native.plan_slot(slot), pattern);
  }

  operator NVTETensor() const { return abi.data(); }

  Tensor native;
  transformer_engine::TensorWrapper abi;
  std::vector<Memory> memories;
};

/// One set of a job's buffers, and the two ways to run it.
struct Set {
  std::vector<Twin> inputs;
  std::vector<Twin> outputs;
  std::function<void(cudaStream_t)> through_abi;
  /// Empty if the job is a tile program of the binding.
  std::function<void(cudaStream_t)> natively;
};

struct Job {
  const char* name;
  std::function<Set(int64_t rows, int64_t width)> make;
};

std::vector<Job> all_jobs();

}  // namespace tilecast::bench
