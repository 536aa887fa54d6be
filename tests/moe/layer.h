// A layer with its tensors in device memory, and its result in FP64.
#pragma once

#include <optional>

#include "tests/moe/routes.h"

namespace tilecast::test::experts {

inline constexpr Scheme unquantized{.dtype = bf16};

/// The weights' format, and what the layer should make of the activations.
struct Formats {
  Scheme weights = unquantized;
  Scheme activations = unquantized;
  tilecast_moe_format option = TILECAST_MOE_FORMAT_AUTO;
  /// The weights are repacked for the activations before the call.
  bool repacked = false;

  bool has_fp8_operands() const {
    return reference::is_fp8(activations.dtype) && !activations.is_mx();
  }
};

inline constexpr Formats deepseek{{.recipe = TILECAST_RECIPE_BLOCK_128X128},
                                  products::groups_of_128};

struct LayerCase {
  Formats formats = deepseek;
  int64_t tokens = 11;
  int64_t top_k = 3;
  int64_t experts = 5;
  int64_t hidden = 256;
  int64_t intermediate = 128;
  /// Of the input and the output.
  tilecast_dtype dtype = bf16;
  tilecast_gate_layout gate_layout = TILECAST_GATE_HALVES_GATE_FIRST;
  /// Both biases, alpha 1.702, beta 1 and limit 7.
  bool gpt_oss = false;
  int64_t first_expert = 0;
  /// None is SwiGLU.
  tilecast_activation activation = TILECAST_ACTIVATION_NONE;
  bool gated = true;
  /// If they are not those of FC1. Their `option` does not count.
  std::optional<Formats> fc2_formats = std::nullopt;

  const Formats& second() const { return fc2_formats ? *fc2_formats : formats; }
  int64_t fc1_rows() const { return gated ? 2 * intermediate : intermediate; }
};

class Layer {
 public:
  explicit Layer(const LayerCase& description);

  /// Changes the ids on the device, and waits.
  void set_ids(std::vector<int64_t> values);
  /// Gives the config a workspace of 0xFF, which is NaN, between guard bytes.
  const Held& supply_workspace(int64_t missing_bytes = 0);

  tilecast_status run(tilecast_stream stream = nullptr) const;

  /// The output is near the reference, and nothing else is written.
  testing::AssertionResult matches_reference() const;

  const LayerCase c;
  std::vector<int64_t> id_values;
  IntegerTensor ids;
  Held input;
  Held routing_weights;
  Held output;
  Tensor fc1_weights;
  Tensor fc2_weights;
  Config config;

 private:
  /// Returns the weights as they dequantize.
  Matrix load_weights(Tensor& tensor, const Formats& formats, int64_t n, int64_t k);
  Matrix add_option(tilecast_config_option option, const Matrix& values);
  std::vector<std::vector<double>> expected() const;

  Matrix fc1_values_;
  Matrix fc2_values_;
  std::optional<Matrix> fc1_bias_, fc2_bias_, alpha_, beta_, limit_;
  std::deque<Held> held_;
};

}  // namespace tilecast::test::experts
