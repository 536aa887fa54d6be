// Operands for the calls that a manifest lists.
#pragma once

#include <deque>
#include <random>

#include "runtime/tuning/scratch.h"

namespace tilecast::runtime {

/// Owns tensors and their memory. Floating-point slots hold random numbers of about unit size,
/// which are positive unless they are a matrix of data.
class RandomTensors {
 public:
  explicit RandomTensors(Device& device) : device_(device) {}
  RandomTensors(const RandomTensors&) = delete;
  RandomTensors& operator=(const RandomTensors&) = delete;
  ~RandomTensors() { destroy_tensors(handles_); }

  /// With all slots empty.
  tilecast_tensor create(codegen::Recipe recipe = codegen::Recipe::tensor,
                         codegen::ScaleLayout layout = codegen::ScaleLayout::row_major);
  /// With only a data slot. `shift` elements lie between an aligned address and its own.
  tilecast_tensor create(tilecast_dtype dtype, const Shape& shape, std::int64_t shift = 0);
  /// With the attributes and the slots' shapes of `model`.
  tilecast_tensor create_like(const Tensor& model);
  /// INT32 or INT64.
  tilecast_tensor create_integers(tilecast_dtype dtype, const Shape& shape,
                                  std::span<const std::int64_t> values);

  void add_slot(tilecast_tensor tensor, tilecast_slot slot, tilecast_dtype dtype,
                const Shape& shape, std::int64_t shift = 0);
  /// A scale or amax slot, in the shape that the tensor's data needs.
  void add_slot(tilecast_tensor tensor, tilecast_slot slot);

  std::mt19937& generator() { return generator_; }

 private:
  void randomize(char* memory, std::size_t bytes, tilecast_dtype dtype, bool has_signs);

  Device& device_;
  std::deque<DeviceMemory> memory_;
  std::vector<tilecast_tensor> handles_;
  std::mt19937 generator_;  // NOLINT(bugprone-random-generator-seed): the same in every run.
};

}  // namespace tilecast::runtime
