// What an MoE layer's kernels depend on, but for its tokens: a manifest's `moe` line.
#pragma once

#include <array>
#include <span>
#include <string>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

/// What the layer makes of the activations of its two GEMMs.
enum class LayerFormat : std::uint8_t {
  automatic = TILECAST_MOE_FORMAT_AUTO,
  unquantized = TILECAST_MOE_FORMAT_UNQUANTIZED,
  fp8_tensor = TILECAST_MOE_FORMAT_FP8_PER_TENSOR,
  fp8_row = TILECAST_MOE_FORMAT_FP8_PER_ROW,
  fp8_group = TILECAST_MOE_FORMAT_FP8_PER_GROUP,
  mxfp8 = TILECAST_MOE_FORMAT_MXFP8,
  nvfp4 = TILECAST_MOE_FORMAT_NVFP4,
};

enum class GateRows : std::uint8_t { interleaved, halves };

struct LayerWeights {
  Recipe recipe = Recipe::tensor;
  Format codes = Format::bf16;
  bool operator==(const LayerWeights&) const = default;
};

/// Has no padding, like a KernelSpec.
struct LayerSpec {
  std::int64_t hidden = 0;
  std::int64_t intermediate = 0;
  std::int64_t experts = 0;
  std::int64_t all_experts = 0;
  std::int64_t top_k = 0;
  std::int32_t tile_size = 0;
  LayerWeights weights;
  ScaleLayout scales = ScaleLayout::row_major;
  LayerFormat format = LayerFormat::automatic;
  Activation activation = Activation::silu;
  bool gated = true;
  GateRows gate = GateRows::interleaved;
  Format input = Format::bf16;
  Format output = Format::bf16;
  Format routing_weights = Format::fp32;
  bool int64_ids = false;
  Vector bias = Vector::none;
  Vector fc2_bias = Vector::none;
  bool channel_scales = false;
  bool scalars = false;
  bool calibrated = false;
  bool power_of_two = false;
  bool mx_floor = false;
  bool nvfp4_reciprocal = false;
  bool repacked = false;  ///< Already, for the activations' format.
  bool fast_accumulation = false;
  // These three are INT4's.
  std::uint8_t weight_group = 128;  ///< 128 also stands for whole rows.
  Format weight_scales = Format::bf16;
  bool zero_points = false;
  Vector logits = Vector::none;  ///< If the layer starts from those; `all_experts` is their width.
  std::array<std::uint8_t, 3> unused{};
};
static_assert(std::has_unique_object_representations_v<LayerSpec>);

/// Those that go with quantized weights, the default first; none if a GEMM cannot take them.
std::span<const LayerFormat> layer_formats(Recipe weights);

/// From words such as "hidden=7168". Throws SpecError.
LayerSpec read_layer_spec(std::span<const std::string> words);
/// "moe hidden=7168 ...", without the fields that have their defaults.
std::string to_text(const LayerSpec& layer);

}  // namespace tilecast::codegen
