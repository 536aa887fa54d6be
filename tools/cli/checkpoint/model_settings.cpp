#include "tools/cli/checkpoint/model_settings.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "tools/cli/checkpoint/module_names.h"

namespace tilecast::cli {
namespace {

using nlohmann::json;
using Names = std::set<std::string>;

json block_fp8_settings(int64_t block, const Names& kept, const Names& quantized) {
  json patterns = json::array();
  for (const std::string& name : kept) {
    // transformers matches these at the start of a name, so "mlp.gate" would take "mlp.gate_proj".
    const auto next = quantized.lower_bound(name);
    patterns.push_back(next != quantized.end() && next->starts_with(name) ? name + "$" : name);
  }
  return {{"quant_method", "fp8"},
          {"fmt", "e4m3"},
          {"activation_scheme", "dynamic"},
          {"weight_block_size", {block, block}},
          {"modules_to_not_convert", patterns},
          {"ignored_layers", kept}};
}

json float_scheme(int bits, const char* strategy, bool dynamic) {
  return {{"num_bits", bits},
          {"type", "float"},
          {"symmetric", true},
          {"strategy", strategy},
          {"dynamic", dynamic}};
}

json compressed_tensors_settings(const char* format, const json& weights, const json& activations,
                                 const Names& kept) {
  Names ignore = kept;
  for (const std::string& name : kept) {
    // Loaders move and rename towers, so the names in the file would not match.
    if (const auto tower = tower_of(name)) ignore.insert(fmt::format(R"(re:(.*\.)?{}\.)", *tower));
  }
  const json group{{"targets", json::array({"Linear"})},
                   {"format", format},
                   {"weights", weights},
                   {"input_activations", activations}};
  return {{"quant_method", "compressed-tensors"},
          {"quantization_status", "compressed"},
          {"format", format},
          {"config_groups", {{"group_0", group}}},
          {"ignore", ignore}};
}

json choose_settings(const QuantizeOptions& options, const Names& kept, const Names& quantized) {
  if (options.format.recipe == TILECAST_RECIPE_BLOCK_128X128) {
    return block_fp8_settings(options.stored_block, kept, quantized);
  }
  if (options.format.recipe == TILECAST_RECIPE_PER_ROW) {
    return compressed_tensors_settings("float-quantized", float_scheme(8, "channel", false),
                                       float_scheme(8, "token", true), kept);
  }
  json weights = float_scheme(4, "tensor_group", false);
  weights["group_size"] = options.format.block_width;
  return compressed_tensors_settings("nvfp4-pack-quantized", weights, nullptr, kept);
}

}  // namespace

std::string model_settings(const QuantizeOptions& options, const Names& kept,
                           const Names& quantized) {
  return choose_settings(options, kept, quantized).dump(2);
}

}  // namespace tilecast::cli
