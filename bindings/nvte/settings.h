// What a quantization config of the ABI stands for.
#pragma once

#include "bindings/nvte/abi.h"
#include "bindings/nvte/native.h"

namespace tilecast::nvte {

/// Flags are bytes, because callers may store any byte in them.
struct Settings {
  static constexpr char letter = 'C';
  static constexpr const char* noun = "quantization config";

  void reset() { *this = {}; }

  std::uint8_t power_of_two_scales = 0;
  float amax_epsilon = 0;
  NVTETensor noop = nullptr;
  transformer_engine::Float8BlockScaleTensorFormat block_format{};
  NVTETensor rng_state = nullptr;
  std::uint8_t nvfp4_2d = 0;
  std::uint8_t stochastic = 0;
  std::uint8_t fast_math = 0;
  std::uint8_t four_over_six = 0;
  std::uint8_t four_over_six_fast_math = 0;
  std::uint8_t mxfp8_2d = 0;
};

/// The defaults for null.
const Settings& settings_of(NVTEQuantizationConfig handle);

/// The no-op flag as a program takes it, or an empty slot.
Matrix noop_flag(NVTETensor noop);

/// Native options, with the tensors that those of a config need.
class CallOptions : public Options {
 public:
  explicit CallOptions(const Settings& settings);
  /// Takes only the no-op flag.
  explicit CallOptions(NVTETensor noop);

  /// Null if there is none.
  [[nodiscard]] tilecast_tensor noop() const { return noop_.handle(); }

 private:
  Staged noop_;
  Staged rng_state_;
};

}  // namespace tilecast::nvte
