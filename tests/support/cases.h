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
inline constexpr tilecast_dtype e2m1 = TILECAST_DTYPE_E2M1;
inline constexpr tilecast_dtype e2m3 = TILECAST_DTYPE_E2M3;
inline constexpr tilecast_dtype int4 = TILECAST_DTYPE_INT4;
inline constexpr tilecast_dtype uint4 = TILECAST_DTYPE_UINT4;

inline constexpr std::array wide_dtypes{fp32, fp16, bf16};
inline constexpr std::array fp8_dtypes{e4m3, e5m2};
/// Those of FP32 scales.
inline constexpr std::array scale_layouts{TILECAST_SCALES_ROW_MAJOR, TILECAST_SCALES_COLUMN_MAJOR,
                                          TILECAST_SCALES_PACKED_UE8M0, TILECAST_SCALES_PADDED};

/// Those that the recipe takes, and that make a difference to it.
std::vector<tilecast_scale_layout> layouts_of(const Scheme& scheme);

struct Case {
  Scheme scheme = {};
  /// What quantize reads and dequantize writes.
  tilecast_dtype wide_dtype = bf16;
  std::vector<int64_t> shape = {};
  Values values = Values::mixed;
  uint64_t seed = 1;
  /// What the amax slot holds beforehand. Current scaling has the slot in any case. For NVFP4
  /// this and `columnwise_amax` replace the scheme's global amaxes.
  std::optional<float> amax = std::nullopt;
  /// Whether current scaling has a scale slot to write.
  bool keeps_scale = false;
  /// What the no-op flag holds.
  std::optional<float> noop = std::nullopt;
  Placement wide_placement = {};
  Placement data_placement = {};
  /// Of both directions' scales, and of the zero points.
  Placement scale_placement = {};
  Placement columnwise_placement = {};
  /// Current scaling with the Hadamard transform has this slot in any case.
  std::optional<float> columnwise_amax = std::nullopt;

  int64_t rows() const { return Buffer(nullptr, wide_dtype, shape).rows(); }
  int64_t width() const { return Buffer(nullptr, wide_dtype, shape).width(); }
  Matrix make_input() const;
  /// The same case, in which NVFP4's slots and the scheme's global amaxes agree.
  Case settled() const;
};

std::ostream& operator<<(std::ostream& stream, const Case& c);

/// An empty tensor with the scheme's recipe and attributes.
Tensor make_tensor(const Scheme& scheme);

/// Sets only the options that differ from the defaults, so that those are tested too. The random
/// state needs memory, and is left to QuantizeOutput.
Config make_config(const Scheme& scheme);

/// The memory, output tensor and config of one quantization. The case's shape is the output's.
struct QuantizeOutput {
  explicit QuantizeOutput(const Case& c);

  /// The reference's result for `values`; see reference::quantize_fully().
  Result expected_for(const Matrix& values, int64_t member = 0) const;
  /// Every slot is as a call with that result leaves it, and nothing else has changed. A failure
  /// quotes `source`.
  testing::AssertionResult holds(const Result& result, const Matrix* source = nullptr) const;
  testing::AssertionResult untouched() const;

  Case description;
  // These exist even where their slot is not set, and must then stay untouched.
  DeviceMatrix data;
  DeviceMatrix scale_inv;
  DeviceMatrix zero_point;
  DeviceMatrix columnwise_data;
  DeviceMatrix columnwise_scale_inv;
  DeviceMatrix scale;
  DeviceMatrix amax;
  DeviceMatrix columnwise_amax;
  DeviceMatrix noop;
  DeviceMatrix random_state;
  Tensor output;
  Tensor noop_flag = make_tensor();
  Tensor random_state_tensor = make_tensor();
  Config config;

 private:
  QuantizeOutput(const Case& c, const Result& blank);
};

/// One quantization without fusions. A test may change its handles before it runs.
struct QuantizeJob : QuantizeOutput {
  explicit QuantizeJob(const Case& c) : QuantizeJob(c, c.make_input()) {}
  QuantizeJob(const Case& c, Matrix input_values);

  tilecast_status run(tilecast_stream stream = nullptr) const;
  /// Every output equals the reference, and nothing else has changed.
  testing::AssertionResult matches_reference() const;
  testing::AssertionResult untouched() const;

  Matrix values;
  Result expected;
  DeviceMatrix wide;
  Tensor input = make_tensor();
};

/// Has the rowwise direction if the scheme does, else the columnwise.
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
  DeviceMatrix zero_point;
  DeviceMatrix amax;
  DeviceMatrix columnwise_amax;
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
