// The harness: describe a case, run it through the public API, compare it with the reference.
#pragma once

#include <array>
#include <optional>
#include <ostream>
#include <vector>

#include "tests/support/data.h"
#include "tests/support/device_matrix.h"

namespace tilecast::test {

inline constexpr tilecast_dtype fp32 = TILECAST_DTYPE_FP32;
inline constexpr tilecast_dtype fp16 = TILECAST_DTYPE_FP16;
inline constexpr tilecast_dtype bf16 = TILECAST_DTYPE_BF16;
inline constexpr tilecast_dtype e4m3 = TILECAST_DTYPE_E4M3;
inline constexpr tilecast_dtype e5m2 = TILECAST_DTYPE_E5M2;

inline constexpr std::array wide_dtypes{fp32, fp16, bf16};
inline constexpr std::array fp8_dtypes{e4m3, e5m2};
inline constexpr std::array scale_layouts{TILECAST_SCALES_ROW_MAJOR, TILECAST_SCALES_COLUMN_MAJOR,
                                          TILECAST_SCALES_PACKED_UE8M0, TILECAST_SCALES_PADDED};

struct Case {
  Scheme scheme = {};
  /// What quantize reads and dequantize writes.
  tilecast_dtype wide_dtype = bf16;
  std::vector<int64_t> shape = {};
  Values values = Values::mixed;
  uint64_t seed = 1;
  /// What the amax slot holds beforehand. Current scaling has the slot in any case.
  std::optional<float> amax = std::nullopt;
  /// Whether current scaling has a scale slot to write.
  bool keeps_scale = false;
  /// What the no-op flag holds.
  std::optional<float> noop = std::nullopt;
  Placement wide_placement = {};
  Placement data_placement = {};
  Placement scale_placement = {};

  int64_t rows() const { return Buffer(nullptr, wide_dtype, shape).rows(); }
  int64_t width() const { return Buffer(nullptr, wide_dtype, shape).width(); }
  Matrix make_input() const;
};

std::ostream& operator<<(std::ostream& stream, const Case& c);

/// An empty tensor with the scheme's recipe and attributes.
Tensor make_tensor(const Scheme& scheme);

/// Sets only the options that differ from the defaults, so that those are tested too.
Config make_config(const Scheme& scheme);

/// The memory and handles of one quantization. A test may change them before it runs.
struct QuantizeJob {
  explicit QuantizeJob(const Case& c) : QuantizeJob(c, c.make_input()) {}
  QuantizeJob(const Case& c, Matrix input_values);

  tilecast_status run(tilecast_stream stream = nullptr) const;
  /// Every output equals the reference, and nothing else has changed.
  testing::AssertionResult matches_reference() const;
  testing::AssertionResult untouched() const;

  Case description;
  Matrix values;
  Quantized expected;
  DeviceMatrix wide;
  DeviceMatrix data;
  // These exist even where their slot is not set, and must then stay untouched.
  DeviceMatrix scale_inv;
  DeviceMatrix scale;
  DeviceMatrix amax;
  DeviceMatrix noop;
  Tensor input = make_tensor();
  Tensor output;
  Tensor noop_flag = make_tensor();
  Config config;
};

struct DequantizeJob {
  /// With arbitrary codes and scales.
  explicit DequantizeJob(const Case& c);
  DequantizeJob(const Case& c, Quantized input_values);

  tilecast_status run(tilecast_stream stream = nullptr) const;
  testing::AssertionResult matches_reference() const;
  testing::AssertionResult untouched() const;

  Case description;
  Quantized values;
  DeviceMatrix data;
  DeviceMatrix scale_inv;
  DeviceMatrix wide;
  Tensor input;
  Tensor output = make_tensor();
};

/// Runs the job and compares.
template <typename Job>
testing::AssertionResult runs_exactly(const Job& job) {
  if (job.run() == TILECAST_OK) return job.matches_reference();
  return testing::AssertionFailure() << tilecast_last_error() << "\n  in " << job.description;
}

inline testing::AssertionResult quantizes_exactly(const Case& c) {
  return runs_exactly(QuantizeJob(c));
}

inline testing::AssertionResult dequantizes_exactly(const Case& c) {
  return runs_exactly(DequantizeJob(c));
}

}  // namespace tilecast::test
