// The fields of a manifest's `moe` line.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace tilecast::runtime {

/// What a layer's kernels depend on, but for its tokens. A field with named values holds the
/// position of its name.
struct LayerShape {
  static constexpr std::int64_t unset = -1;
  /// The values of `weights`: two dtypes, and then `first_recipe` plus a tilecast_recipe.
  static constexpr std::int64_t bf16 = 0, fp16 = 1, first_recipe = 2;

  std::int64_t hidden = unset;
  std::int64_t intermediate = unset;
  std::int64_t experts = unset;
  std::int64_t all_experts = 0;
  std::int64_t top_k = unset;
  std::int64_t weights = unset;
  std::int64_t scales = 0;  ///< A tilecast_scale_layout.
  std::int64_t format = 0;  ///< A tilecast_moe_format.
  std::int64_t halves = 0;
  // These three are a codegen::Format.
  std::int64_t input = unset;
  std::int64_t output = unset;
  std::int64_t routing_weights = 0;
  std::int64_t int64_ids = 0;
  // These two are a codegen::Vector.
  std::int64_t bias = 0;
  std::int64_t fc2_bias = 0;
  std::int64_t channel_scales = 0;
  std::int64_t scalars = 0;
  std::int64_t calibrated = 0;
  std::int64_t power_of_two = 0;
  std::int64_t mx_floor = 0;
  std::int64_t nvfp4_reciprocal = 0;
  std::int64_t tile_size = 0;
};

/// From words such as "hidden=7168". Throws SpecError.
LayerShape read_layer_shape(std::span<const std::string> words);

/// "moe hidden=7168 ...", without the fields that have their defaults.
std::string to_text(const LayerShape& shape);

/// Throws SpecError unless all of `text` is a number from `least` to `most`.
std::int64_t read_count(std::string_view field, std::string_view text, std::int64_t least,
                        std::int64_t most);

}  // namespace tilecast::runtime
