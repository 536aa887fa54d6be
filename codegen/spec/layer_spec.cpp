#include "codegen/spec/layer_spec.h"

#include <algorithm>
#include <array>

#include "codegen/skeletons/route.h"
#include "codegen/skeletons/top_k.h"
#include "codegen/spec/rules.h"
#include "codegen/spec/views.h"
#include "codegen/spec/words.h"

namespace tilecast::codegen {
namespace {

struct Bounds {
  std::int64_t least = 0;
  std::int64_t most = 0;
};

/// Calls `visit(name, member, shown even at its default, bounds of a number)`.
void for_each_layer_field(auto visit) {
  const auto option = [&](const char* name, auto member) { visit(name, member, false, Bounds()); };
  visit("hidden", &LayerSpec::hidden, true, Bounds{16, 1 << 24});
  visit("intermediate", &LayerSpec::intermediate, true, Bounds{16, 1 << 23});
  visit("experts", &LayerSpec::experts, true, Bounds{1, max_experts});
  visit("all-experts", &LayerSpec::all_experts, false, Bounds{0, INT32_MAX});
  visit("top-k", &LayerSpec::top_k, true, Bounds{1, max_top_k});
  visit("weights", &LayerSpec::weights, true, Bounds());
  visit("weight-group", &LayerSpec::weight_group, false, Bounds{32, 128});
  option("weight-scales", &LayerSpec::weight_scales);
  option("zero-points", &LayerSpec::zero_points);
  option("repacked", &LayerSpec::repacked);
  option("scales", &LayerSpec::scales);
  option("format", &LayerSpec::format);
  option("activation", &LayerSpec::activation);
  option("gated", &LayerSpec::gated);
  option("gate", &LayerSpec::gate);
  visit("in", &LayerSpec::input, true, Bounds());
  visit("out", &LayerSpec::output, true, Bounds());
  option("logits", &LayerSpec::logits);
  option("routing-weights", &LayerSpec::routing_weights);
  option("int64", &LayerSpec::int64_ids);
  option("bias", &LayerSpec::bias);
  option("fc2-bias", &LayerSpec::fc2_bias);
  option("channel-scales", &LayerSpec::channel_scales);
  option("scalars", &LayerSpec::scalars);
  option("calibrated", &LayerSpec::calibrated);
  option("fast-accumulation", &LayerSpec::fast_accumulation);
  option("pow2", &LayerSpec::power_of_two);
  option("mx-floor", &LayerSpec::mx_floor);
  option("nvfp4-reciprocal", &LayerSpec::nvfp4_reciprocal);
  visit("tile-size", &LayerSpec::tile_size, false, Bounds{0, 256});
}

void read_layer_field(LayerSpec& layer, std::string_view name, std::string_view text) {
  std::string others;
  bool known = false;
  for_each_layer_field(
      [&]<class T>(std::string_view candidate, T LayerSpec::* member, bool, Bounds bounds) {
        others += fmt::format("{}, ", candidate);
        if (candidate != name) return;
        known = true;
        if constexpr (Named<T>) {
          read(name, text, layer.*member);
        } else {
          layer.*member = static_cast<T>(read_count(name, text, bounds.least, bounds.most));
        }
      });
  if (!known) reject("a field's name", name, "one of " + others + "tokens, sms, target");
}

}  // namespace

std::span<const LayerFormat> layer_formats(Recipe weights) {
  using enum LayerFormat;
  // One scale for all tokens needs calibrating, or else makes each depend on the others.
  static constexpr std::array whole_rows{fp8_row, fp8_tensor, unquantized};
  static constexpr std::array blocks{fp8_group, unquantized};
  static constexpr std::array integers{unquantized, fp8_row, fp8_group, fp8_tensor};
  static constexpr std::array mx{unquantized, fp8_row, fp8_group, fp8_tensor, mxfp8};
  static constexpr std::array mx_bytes{mxfp8, unquantized, fp8_row, fp8_group, fp8_tensor};
  static constexpr std::array global{unquantized, fp8_row, fp8_group, fp8_tensor, nvfp4};
  if (weights == Recipe::tensor || weights == Recipe::row) return whole_rows;
  if (weights == Recipe::block_128x128) return blocks;
  if (weights == Recipe::mxfp8) return mx_bytes;
  if (weights == Recipe::int4) return integers;
  if (info(weights).decoded == 0) return {};
  return is_mx(weights) ? mx : global;
}

LayerSpec read_layer_spec(std::span<const std::string> words) {
  LayerSpec layer;
  std::vector<std::string_view> seen;
  for (const std::string_view word : words) {
    const std::size_t equals = word.find('=');
    read_layer_field(layer, seen.emplace_back(word.substr(0, equals)), word.substr(equals + 1));
  }
  const auto has = [&](std::string_view name) { return std::ranges::count(seen, name) != 0; };
  for (const char* name : {"hidden", "intermediate", "experts", "top-k", "weights"}) {
    if (has(name)) continue;
    throw SpecError(fmt::format(
        "{} is missing; try 'moe hidden=7168 intermediate=2048 experts=32 top-k=8 weights=128x128'",
        name));
  }
  if (!has("in") && layer.weights.codes == Format::fp16) layer.input = Format::fp16;
  if (!has("out")) layer.output = layer.input;
  if (layer.tile_size % 8 != 0) reject("tile-size", show(layer.tile_size), "a multiple of 8");
  require(layer.hidden % 16 == 0 && layer.intermediate % 16 == 0,
          "hidden and intermediate must be multiples of 16");
  require(!is_paired(layer.weights.codes) || (layer.hidden | layer.intermediate) % 32 == 0,
          "with 4-bit weights, hidden and intermediate must be multiples of 32");
  require(is_plain(layer.input) && is_plain(layer.output) && is_plain(layer.routing_weights),
          "in, out and routing-weights must be fp32, fp16 or bf16");
  require(layer.scales != ScaleLayout::packed_ue8m0 && (info(layer.weights.recipe).decoded == 0 ||
                                                        layer.scales != ScaleLayout::column_major),
          "a layer's scales cannot be packed-ue8m0, nor for MX and NVFP4 column-major");
  require(layer.weights.recipe == Recipe::int4 ||
              !(has("weight-group") || has("weight-scales") || layer.zero_points),
          "weight-group, weight-scales and zero-points are for weights=int4");
  require(is_integer_group(layer.weight_group),
          "weight-group must be 32, 64 or 128, which also serves whole rows");
  require(is_plain(layer.weight_scales), "weight-scales must be bf16, fp16 or fp32");
  require(!layer.repacked || !is_plain(layer.weights.codes), "repacked needs quantized weights");
  if (layer.repacked && layer.format == LayerFormat::automatic) {
    layer.format = LayerFormat::unquantized;
  }
  require(layer.logits == Vector::none ||
              (std::max(layer.all_experts, layer.experts) <= max_router_experts &&
               !layer.int64_ids && layer.routing_weights == Format::fp32),
          "logits take the place of int64 and routing-weights, and have at most 1024 experts");
  require(layer.activation != Activation::none, "a layer needs an activation");
  return layer;
}

std::string to_text(const LayerSpec& layer) {
  std::string line = "moe";
  for_each_layer_field([&](const char* name, auto member, bool always, Bounds) {
    if (always || layer.*member != LayerSpec().*member) {
      line += fmt::format(" {}={}", name, show(layer.*member));
    }
  });
  return line;
}

}  // namespace tilecast::codegen
