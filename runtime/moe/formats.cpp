#include "runtime/moe/formats.h"

#include <algorithm>
#include <array>
#include <string>

#include "runtime/gemm/gemm_call.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Format;
using codegen::LayerFormat;
using codegen::Recipe;

struct LayerFormatRow {
  LayerFormat format;
  const char* label;
  Recipe recipe = Recipe::tensor;
  codegen::ScaleLayout layout = codegen::ScaleLayout::row_major;
};

const LayerFormatRow& row_for(LayerFormat format) {
  static constexpr auto rows = std::to_array<LayerFormatRow>({
      {LayerFormat::automatic, "AUTO"},
      {LayerFormat::unquantized, "UNQUANTIZED"},
      {LayerFormat::fp8_tensor, "FP8_PER_TENSOR"},
      {LayerFormat::fp8_row, "FP8_PER_ROW", Recipe::row},
      {LayerFormat::fp8_group, "FP8_PER_GROUP", Recipe::group, codegen::ScaleLayout::column_major},
      {LayerFormat::mxfp8, "MXFP8", Recipe::mxfp8},
      {LayerFormat::nvfp4, "NVFP4", Recipe::nvfp4},
  });
  return *std::ranges::find(rows, format, &LayerFormatRow::format);
}

bool is_fp8_operand(LayerFormat format) {
  return format == LayerFormat::fp8_tensor || format == LayerFormat::fp8_row ||
         format == LayerFormat::fp8_group;
}

}  // namespace

LayerFormat format_for(codegen::WeightOrder order, LayerFormat asked, const char* name) {
  if (order == codegen::WeightOrder::standard) return asked;
  const bool for_fp8 = order == codegen::WeightOrder::for_fp8;
  if (asked == LayerFormat::automatic) {
    return for_fp8 ? LayerFormat::fp8_row : LayerFormat::unquantized;
  }
  if (is_fp8_operand(asked) != for_fp8) {
    refuse(
        "config.moe_format is {}, but {} is repacked for {} activations; leave it AUTO, or repack "
        "the weights for that format",
        row_for(asked).label, name, for_fp8 ? "FP8" : "BF16 or FP16");
  }
  return asked;
}

ActivationFormat activation_format(codegen::LayerWeights weights, LayerFormat asked,
                                   const char* name) {
  static constexpr std::array as_they_are{LayerFormat::unquantized};
  const bool plain = is_plain(weights.codes);
  const std::span formats = plain ? as_they_are : layer_formats(weights.recipe);
  if (formats.empty()) {
    fail(TILECAST_ERROR_UNSUPPORTED,
         "{} has the {} recipe, but weights must be per-tensor, per-row, in blocks of 128x128, MX, "
         "NVFP4 or INT4",
         name, info(weights.recipe).label);
  }
  const LayerFormatRow& chosen = row_for(asked == LayerFormat::automatic ? formats.front() : asked);
  if (std::ranges::count(formats, chosen.format) == 0) {
    std::string labels;
    for (const LayerFormat each : formats)
      labels += std::string(labels.empty() ? "" : ", ") + row_for(each).label;
    refuse("config.moe_format is {}, but {}, which is {} in the {} recipe, takes {} or AUTO",
           chosen.label, name, info(weights.codes).label, info(weights.recipe).label, labels);
  }
  if (chosen.format == LayerFormat::unquantized) return {plain ? weights.codes : Format::bf16};
  return {default_codes(chosen.recipe), chosen.recipe, chosen.layout};
}

ActivationFormat activation_format(NamedTensor weights, const Config& config,
                                   tilecast_tensor calibration, const char* calibration_name) {
  const NamedSlot data = weights[TILECAST_SLOT_DATA];
  if (data->dtype == TILECAST_DTYPE_FP32) {
    refuse("{} is FP32, but must be FP16, BF16 or quantized", data.name());
  }
  const LayerFormat asked =
      format_for(weights->weight_order, static_cast<LayerFormat>(config.moe_format), weights.name);
  ActivationFormat format = activation_format(weights_format(weights), asked, weights.name);
  const bool nvfp4 = format.recipe == Recipe::nvfp4;
  if (!nvfp4 && (!format.quantized() || format.recipe != Recipe::tensor)) return format;
  if (calibration == nullptr) {
    if (nvfp4 && config.nvfp4_prescaled) return format;
    refuse("{} is not set, but config.moe_format {} takes its {} from there", calibration_name,
           row_for(asked).label, nvfp4 ? "amax" : "scale");
  }
  format.calibration = data_of(calibration, calibration_name);
  check_vector(format.calibration, TILECAST_DTYPE_FP32, 1);
  return format;
}

}  // namespace tilecast::runtime
