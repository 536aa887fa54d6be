#include "runtime/moe/formats.h"

#include <array>

#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

/// In the order of tilecast_moe_format.
constexpr std::array format_names{"AUTO",          "UNQUANTIZED", "FP8_PER_TENSOR", "FP8_PER_ROW",
                                  "FP8_PER_GROUP", "MXFP8",       "NVFP4"};

/// The formats that go with some weights, the default first.
std::array<tilecast_moe_format, 2> formats_for(NamedTensor weights) {
  const NamedSlot data = weights[TILECAST_SLOT_DATA];
  if (data->dtype == TILECAST_DTYPE_FP32) {
    refuse("{} is FP32, but must be FP16, BF16 or quantized", data.name());
  }
  if (is_plain(data->dtype)) return {TILECAST_MOE_FORMAT_UNQUANTIZED};
  switch (weights->recipe) {
    case TILECAST_RECIPE_PER_TENSOR:
    case TILECAST_RECIPE_PER_ROW:
      // One scale for all tokens needs calibrating, or else makes each depend on the others.
      return {TILECAST_MOE_FORMAT_FP8_PER_ROW, TILECAST_MOE_FORMAT_FP8_PER_TENSOR};
    case TILECAST_RECIPE_BLOCK_128X128:
      return {TILECAST_MOE_FORMAT_FP8_PER_GROUP};
    case TILECAST_RECIPE_MXFP8:
      return {TILECAST_MOE_FORMAT_MXFP8};
    case TILECAST_RECIPE_MXFP4:
      return {TILECAST_MOE_FORMAT_UNQUANTIZED, TILECAST_MOE_FORMAT_MXFP8};
    case TILECAST_RECIPE_NVFP4:
      return {TILECAST_MOE_FORMAT_UNQUANTIZED, TILECAST_MOE_FORMAT_NVFP4};
    default:
      fail(TILECAST_ERROR_UNSUPPORTED,
           "{} has the {} recipe, but weights must be per-tensor, per-row, in blocks of 128x128, "
           "MX or NVFP4",
           weights.name, recipe_name(weights->recipe));
  }
}

std::int64_t chosen_format(NamedTensor weights, std::int64_t asked) {
  const auto [usual, other] = formats_for(weights);
  if (asked == TILECAST_MOE_FORMAT_AUTO) return usual;
  if (asked != usual && asked != other) {
    refuse("config.moe_format is {}, but {}, which is {} in the {} recipe, takes {} or {}",
           format_names.at(asked), weights.name, dtype_name(weights[TILECAST_SLOT_DATA]->dtype),
           recipe_name(weights->recipe), format_names.at(usual), format_names.at(other));
  }
  return asked;
}

}  // namespace

ActivationFormat activation_format(NamedTensor weights, const Config& config,
                                   tilecast_tensor calibration, const char* calibration_name) {
  const std::int64_t chosen = chosen_format(weights, config.moe_format);
  const auto calibrated = [&](ActivationFormat format, const char* number) {
    if (calibration == nullptr) {
      if (format.recipe == TILECAST_RECIPE_NVFP4 && config.nvfp4_prescaled) return format;
      refuse("{} is not set, but config.moe_format {} takes its {} from there", calibration_name,
             format_names.at(chosen), number);
    }
    format.calibration = data_of(calibration, calibration_name);
    check_vector(format.calibration, TILECAST_DTYPE_FP32, 1);
    return format;
  };
  switch (chosen) {
    case TILECAST_MOE_FORMAT_FP8_PER_TENSOR:
      return calibrated({TILECAST_DTYPE_E4M3}, "scale");
    case TILECAST_MOE_FORMAT_FP8_PER_ROW:
      return {TILECAST_DTYPE_E4M3, TILECAST_RECIPE_PER_ROW};
    case TILECAST_MOE_FORMAT_FP8_PER_GROUP:
      return {TILECAST_DTYPE_E4M3, TILECAST_RECIPE_PER_GROUP, TILECAST_SCALES_COLUMN_MAJOR};
    case TILECAST_MOE_FORMAT_MXFP8:
      return {TILECAST_DTYPE_E4M3, TILECAST_RECIPE_MXFP8};
    case TILECAST_MOE_FORMAT_NVFP4:
      return calibrated({TILECAST_DTYPE_E2M1, TILECAST_RECIPE_NVFP4}, "amax");
    default:
      const tilecast_dtype dtype = weights[TILECAST_SLOT_DATA]->dtype;
      return {is_plain(dtype) ? dtype : TILECAST_DTYPE_BF16};
  }
}

}  // namespace tilecast::runtime
