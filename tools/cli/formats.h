// What the command quantizes from and to, which it reads from the library's tables.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tilecast/config.h"
#include "tilecast/formats.h"

namespace tilecast::cli {

using InputType = tilecast_dtype_info;

std::vector<InputType> input_types();

/// Another way to choose a format's scales or codes, which are stored and restored as usual.
struct Variant {
  std::string_view flag;
  std::string_view summary;
  tilecast_config_option option;
  bool (*applies_to)(const tilecast_recipe_info&);
};

constexpr bool is_nvfp4(const tilecast_recipe_info& row) {
  return row.scaling == TILECAST_SCALING_NVFP4;
}

inline constexpr std::array variants{
    Variant{"--floor-scales", "the OCP specification's scales", TILECAST_CONFIG_MX_FLOOR_SCALES,
            [](const auto& row) { return row.scaling == TILECAST_SCALING_MX; }},
    Variant{"--square-blocks", "one scale for each 16 x 16", TILECAST_CONFIG_NVFP4_2D, is_nvfp4},
    Variant{"--reciprocal-order", "multiply by 1/6 instead of dividing by 6",
            TILECAST_CONFIG_NVFP4_RECIPROCAL_ORDER, is_nvfp4},
    Variant{"--stochastic", "stochastic rounding", TILECAST_CONFIG_STOCHASTIC_ROUNDING,
            [](const auto& row) { return row.codes[0] == TILECAST_DTYPE_E2M1; }},
};

/// A recipe with its codes.
struct Format : tilecast_recipe_info {
  /// As the extent of a block: the tensor's.
  static constexpr int64_t whole = 0;

  tilecast_dtype_info output{};
  int64_t block_width = 0;  ///< `block_columns`, or the size that was chosen for groups.
  std::array<bool, variants.size()> chosen_variants{};

  [[nodiscard]] std::string summary() const;
  /// The options that choose its group size and zero points, where those are not the defaults.
  [[nodiscard]] std::vector<std::string> group_options() const;
  /// The rows that must be quantized together. Each row of a square NVFP4 block stores its scale.
  [[nodiscard]] int64_t band_rows() const;
  /// The most that rounding changes a value that does not underflow, as a share of it.
  [[nodiscard]] double rounding_error() const;
  /// Among normally distributed values of unit size, smaller ones than this may underflow.
  [[nodiscard]] double least_magnitude() const;

  [[nodiscard]] bool has_one_scale() const { return block_rows == whole; }
  /// Whether restoring the values takes the tensor's amax as well as the scales.
  [[nodiscard]] bool keeps_amax() const { return is_nvfp4(*this); }
  /// Whether the input is read twice: for its amax, then to be scaled.
  [[nodiscard]] bool needs_tensor_amax() const { return has_one_scale() || keeps_amax(); }
  [[nodiscard]] bool has_groups() const {
    return recipe == TILECAST_RECIPE_PER_GROUP || has_integers();
  }
  [[nodiscard]] bool has_integers() const { return scaling == TILECAST_SCALING_INTEGER; }
  [[nodiscard]] bool has_zero_points() const { return output.dtype == TILECAST_DTYPE_UINT4; }
  [[nodiscard]] tilecast_dtype scales_for(tilecast_dtype input) const {
    return has_integers() ? input : scale_dtype;
  }
  /// Whether each row fills whole bytes.
  [[nodiscard]] bool fits(int64_t width) const { return width % 8 * output.bits % 8 == 0; }
};

std::vector<Format> formats();

constexpr int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b == 0 ? 0 : 1); }

}  // namespace tilecast::cli
