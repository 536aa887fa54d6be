// The tables of what the command quantizes from and to.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "tilecast/config.h"
#include "tilecast/tensor.h"

namespace tilecast::cli {

struct InputType {
  std::string_view name;
  std::string_view stored_name;  ///< In safetensors files.
  tilecast_dtype dtype;
};

inline constexpr std::array input_types{
    InputType{"bf16", "BF16", TILECAST_DTYPE_BF16},
    InputType{"fp16", "F16", TILECAST_DTYPE_FP16},
    InputType{"fp32", "F32", TILECAST_DTYPE_FP32},
};

struct OutputType {
  std::string_view stored_name;
  tilecast_dtype dtype;
  /// The most that rounding changes a value that does not underflow, as a share of it.
  float rounding_error;
  /// Among normally distributed values of unit size, smaller ones than this may underflow.
  float least_magnitude;
};

inline constexpr OutputType e4m3{"F8_E4M3", TILECAST_DTYPE_E4M3, 1.0F / 16, 1e-3F};
inline constexpr OutputType e2m1{"F4", TILECAST_DTYPE_E2M1, 1.0F / 4, 1};

/// Another way to choose a format's scales or codes, which are stored and restored as usual.
struct Variant {
  std::string_view flag;
  std::string_view summary;
  tilecast_config_option option;
  std::array<tilecast_recipe, 2> recipes;
};

inline constexpr std::array variants{
    Variant{"--floor-scales",
            "For mxfp8 and mxfp4: the OCP specification's scales",
            TILECAST_CONFIG_MX_FLOOR_SCALES,
            {TILECAST_RECIPE_MXFP8, TILECAST_RECIPE_MXFP4}},
    Variant{"--square-blocks",
            "For nvfp4: one scale for each 16 x 16",
            TILECAST_CONFIG_NVFP4_2D,
            {TILECAST_RECIPE_NVFP4, TILECAST_RECIPE_NVFP4}},
    Variant{"--reciprocal-order",
            "For nvfp4: multiply by 1/6 instead of dividing by 6",
            TILECAST_CONFIG_NVFP4_RECIPROCAL_ORDER,
            {TILECAST_RECIPE_NVFP4, TILECAST_RECIPE_NVFP4}},
    Variant{"--stochastic",
            "For mxfp4 and nvfp4: stochastic rounding",
            TILECAST_CONFIG_STOCHASTIC_ROUNDING,
            {TILECAST_RECIPE_MXFP4, TILECAST_RECIPE_NVFP4}},
};

struct Format {
  /// As the extent of a block: the tensor's.
  static constexpr int64_t whole = 0;

  std::string_view name;
  std::string_view summary;
  /// What selects its kernel in a spec line; empty if the demo leaves it out.
  std::string_view spec_fields;
  tilecast_recipe recipe;
  OutputType output;
  int64_t block_rows;
  int64_t block_width;
  std::string_view stored_scale_name = "F32";
  std::array<bool, variants.size()> chosen_variants{};

  /// The rows that must be quantized together. Each row of a square NVFP4 block stores its scale.
  [[nodiscard]] int64_t band_rows() const {
    for (size_t i = 0; i < variants.size(); ++i) {
      if (chosen_variants.at(i) && variants.at(i).option == TILECAST_CONFIG_NVFP4_2D) return 16;
    }
    return has_one_scale() ? 1 : block_rows;
  }

  [[nodiscard]] bool has_one_scale() const { return block_rows == whole; }
  /// Whether restoring the values takes the tensor's amax as well as the scales.
  [[nodiscard]] bool keeps_amax() const { return recipe == TILECAST_RECIPE_NVFP4; }
  /// Whether the input is read twice: for its amax, then to be scaled.
  [[nodiscard]] bool needs_tensor_amax() const { return has_one_scale() || keeps_amax(); }
  [[nodiscard]] bool has_groups() const { return recipe == TILECAST_RECIPE_PER_GROUP; }
  /// Whether each row fills whole bytes.
  [[nodiscard]] bool fits(int64_t width) const {
    return output.dtype != TILECAST_DTYPE_E2M1 || width % 2 == 0;
  }
};

inline constexpr std::array formats{
    Format{"fp8-tensor", "E4M3, one scale for the tensor", "recipe=tensor scale=current",
           TILECAST_RECIPE_PER_TENSOR, e4m3, Format::whole, Format::whole},
    Format{"fp8-row", "E4M3, a scale for each row", "recipe=row", TILECAST_RECIPE_PER_ROW, e4m3, 1,
           Format::whole},
    Format{"fp8-group", "E4M3, a scale for each group of 128 in a row", "recipe=group",
           TILECAST_RECIPE_PER_GROUP, e4m3, 1, 128},
    Format{"fp8-block", "E4M3, a scale for each block of 128 x 128", "recipe=128x128",
           TILECAST_RECIPE_BLOCK_128X128, e4m3, 128, 128},
    Format{"mxfp8", "E4M3, a power-of-two scale for each 32 in a row", "", TILECAST_RECIPE_MXFP8,
           e4m3, 1, 32, "F8_E8M0"},
    Format{"mxfp4", "E2M1, a power-of-two scale for each 32 in a row", "recipe=mxfp4 out=e2m1",
           TILECAST_RECIPE_MXFP4, e2m1, 1, 32, "F8_E8M0"},
    Format{"nvfp4", "E2M1, an E4M3 scale for each 16 in a row, and the tensor's amax", "",
           TILECAST_RECIPE_NVFP4, e2m1, 1, 16, "F8_E4M3"},
};

constexpr int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b == 0 ? 0 : 1); }

}  // namespace tilecast::cli
