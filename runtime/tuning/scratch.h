// The memory that trials work on. Their outputs go to scratch, so that the caller's stay untouched,
// and launches rotate through copies of the inputs, so that L2 does not hold them.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "runtime/plan/kept_plan.h"

namespace tilecast::runtime {

class DeviceMemory {
 public:
  DeviceMemory(Device& device, std::size_t bytes)
      : device_(device), data_(static_cast<char*>(device.allocate(bytes))) {}
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  [[nodiscard]] char* data() const { return data_; }

 private:
  Device& device_;
  char* data_;
};

/// How far the outputs of two schedules may differ.
enum class Agreement : std::uint8_t {
  exact,
  /// By the order of their FP32 sums.
  close,
  /// Also by where they round: fast accumulation does so in each split along k, and folding a scale
  /// into its codes is left out in all rows that share a tile with an outlier.
  coarse,
};

struct Output {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::string name;
  tilecast_dtype dtype = TILECAST_DTYPE_UINT8;
  Agreement agreement = Agreement::exact;
  /// If set, zeroes the bytes that may hold anything.
  std::function<void(std::span<char>)> clear_padding;
};

struct CallMemory {
  /// Leaves out the caller's workspace, which trials may use as it is.
  explicit CallMemory(std::span<const Step> steps);
  CallMemory(CallMemory&&) = default;

  std::vector<Buffer> buffers;
  std::vector<Extent> extents;
  std::vector<Output> outputs;
  /// Of those, what a launch does not touch, such as idle experts' weights.
  std::uint64_t idle_bytes = 0;
};

/// The bytes of each output.
using HostOutputs = std::vector<std::span<const char>>;

class Scratch {
 public:
  /// Makes enough sets to overflow the cache, as far as `most_sets` and the device's memory allow.
  Scratch(Device& device, const CallMemory& memory, std::size_t cache_bytes, std::int64_t most_sets,
          tilecast_stream stream);

  [[nodiscard]] std::int64_t sets() const { return std::ssize(sets_); }
  [[nodiscard]] std::span<const Move> set(std::size_t index) const { return sets_[index]; }
  [[nodiscard]] bool overflows_cache() const { return overflows_cache_; }

  // These are for the first set.
  /// Fills the outputs, so that what a kernel fails to write does not pass for a result.
  void spoil_outputs() const;
  /// `host` has room for output_bytes().
  HostOutputs read_outputs(char* host) const;
  [[nodiscard]] std::size_t output_bytes() const { return output_bytes_; }

 private:
  std::int64_t allocate(std::int64_t sets);
  void fill(const Extent& extent, std::span<const Move> set) const;

  Device& device_;
  const CallMemory& memory_;
  tilecast_stream stream_;
  std::size_t input_bytes_ = 0;
  std::size_t output_bytes_ = 0;
  std::optional<DeviceMemory> block_;
  std::vector<std::vector<Move>> sets_;
  bool overflows_cache_ = false;
};

/// The first of `outputs` in which `found` is not as `expected`, or null.
const Output* first_difference(std::span<const Output> outputs, const HostOutputs& expected,
                               const HostOutputs& found);

/// Has trials ignore the GEMM's padding rows and idle experts. False if it has no real row.
bool leave_out_padding(CallMemory& memory, const Step& gemm, Device& device,
                       tilecast_stream stream);

}  // namespace tilecast::runtime
