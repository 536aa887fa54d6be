// The words that specs and manifests have for the values of their fields.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <limits>
#include <ranges>
#include <string>
#include <vector>

#include "codegen/spec/layer_spec.h"
#include "codegen/spec/scanning.h"
#include "codegen/spec/spec_text.h"

namespace tilecast::codegen {

template <class T>
using Words = std::vector<std::pair<T, std::string_view>>;

template <class T>
Words<T> words_in(auto&& table, auto value, auto name) {
  Words<T> words;
  for (const auto& row : table) words.emplace_back(static_cast<T>(row.*value), row.*name);
  return words;
}

inline Words<Format> words(Format /*tag*/) {
  const auto holds_values = [](const auto& row) {
    return row.kind != TILECAST_KIND_INTEGER || has_codes(Recipe::int4, format_of(row.dtype));
  };
  return words_in<Format>(dtype_table | std::views::filter(holds_values),
                          &tilecast_dtype_info::dtype, &tilecast_dtype_info::name);
}
inline Words<Element> words(Element /*tag*/) {
  return words_in<Element>(dtype_table, &tilecast_dtype_info::dtype, &tilecast_dtype_info::name);
}
inline Words<Recipe> words(Recipe /*tag*/) {
  return words_in<Recipe>(recipe_table, &tilecast_recipe_info::recipe,
                          &tilecast_recipe_info::spec_name);
}
inline Words<ScaleLayout> words(ScaleLayout /*tag*/) {
  return words_in<ScaleLayout>(scale_layout_table, &tilecast_scale_layout_info::layout,
                               &tilecast_scale_layout_info::name);
}
inline Words<Activation> words(Activation /*tag*/) {
  return words_in<Activation>(activation_table, &tilecast_activation_info::activation,
                              &tilecast_activation_info::name);
}

// clang-format off
inline Words<Operation> words(Operation /*tag*/) {
  using enum Operation;
  return {{quantize, "quantize"}, {dequantize, "dequantize"}, {amax, "amax"},
          {clear_amax, "clear-amax"}, {scale_from_amax, "scale-from-amax"},
          {transpose, "transpose"}, {convert_scales, "convert-scales"}, {sum_rows, "sum-rows"},
          {update_scales, "update-scales"}, {reserve_random, "reserve-random"},
          {combine, "combine"}, {program, "program"}, {gemm, "gemm"}, {route, "route"},
          {repack, "repack"}};
}
inline Words<LayerFormat> words(LayerFormat /*tag*/) {
  using enum LayerFormat;
  return {{automatic, "auto"}, {unquantized, "unquantized"}, {fp8_tensor, "fp8-per-tensor"},
          {fp8_row, "fp8-per-row"}, {fp8_group, "fp8-groups"}, {mxfp8, "mxfp8"}, {nvfp4, "nvfp4"}};
}
inline Words<ScaleSource> words(ScaleSource /*tag*/) { using enum ScaleSource; return {{one, "one"}, {given, "given"}, {current, "current"}, {current_kept, "current-kept"}}; }
inline Words<Norm> words(Norm /*tag*/)               { using enum Norm;        return {{none, "none"}, {rms, "rms"}, {layer, "layer"}}; }
inline Words<Columnwise> words(Columnwise /*tag*/)   { using enum Columnwise;  return {{no, "no"}, {transposed, "transposed"}, {untransposed, "untransposed"}}; }
inline Words<Members> words(Members /*tag*/)         { using enum Members;     return {{one, "one"}, {grouped, "grouped"}, {list, "list"}}; }
inline Words<JobSize> words(JobSize /*tag*/)         { using enum JobSize;     return {{large, "large"}, {small, "small"}}; }
inline Words<Batches> words(Batches /*tag*/)         { using enum Batches;     return {{one, "one"}, {host, "host"}, {device, "device"}, {along_k, "k"}, {few, "few"}}; }
inline Words<MainLoop> words(MainLoop /*tag*/)       { using enum MainLoop;    return {{any, "any"}, {hopper, "hopper"}, {portable, "portable"}}; }
inline Words<Orientation> words(Orientation /*tag*/) { using enum Orientation; return {{any, "any"}, {tokens, "tokens"}, {channels, "channels"}}; }
inline Words<Vector> words(Vector /*tag*/)           { using enum Vector;      return {{none, "none"}, {fp32, "fp32"}, {fp16, "fp16"}, {bf16, "bf16"}}; }
inline Words<GateRows> words(GateRows /*tag*/)       { using enum GateRows;    return {{interleaved, "interleaved"}, {halves, "halves"}}; }
inline Words<RouteSource> words(RouteSource /*tag*/) { using enum RouteSource; return {{ids, "ids"}, {counts, "counts"}, {offsets, "offsets"}, {logits, "logits"}}; }
inline Words<RouteStep> words(RouteStep /*tag*/)     { using enum RouteStep;   return {{whole, "whole"}, {count, "count"}, {place, "place"}}; }
// clang-format on
inline Words<bool> words(bool /*tag*/) { return {{false, "no"}, {true, "yes"}}; }

inline Words<LayerWeights> words(LayerWeights /*tag*/) {
  Words<LayerWeights> all{{{Recipe::tensor, Format::bf16}, "bf16"},
                          {{Recipe::tensor, Format::fp16}, "fp16"}};
  for (const auto& [recipe, word] : words(Recipe())) {
    if (!layer_formats(recipe).empty()) all.push_back({{recipe, default_codes(recipe)}, word});
  }
  return all;
}

template <class T>
concept Named = requires(T value) {
  { words(value) } -> std::same_as<Words<T>>;
};

/// Empty for a value that has no word.
template <Named T>
std::string show(T value) {
  static const Words<T> all = words(value);
  const auto found = std::ranges::find(all, value, &Words<T>::value_type::first);
  return std::string(found == all.end() ? "" : found->second);
}
inline std::string show(std::int64_t value) { return std::to_string(value); }

template <Named T>
void read(std::string_view field, std::string_view text, T& value) {
  static const Words<T> all = words(value);
  const auto found = std::ranges::find(all, text, &Words<T>::value_type::second);
  if (found == all.end()) {
    reject(field, text, fmt::format("one of {}", fmt::join(std::views::values(all), ", ")));
  }
  value = found->first;
}

template <std::integral T>
  requires(!Named<T>)
void read(std::string_view field, std::string_view text, T& value) {
  if (!read_whole_number(text, value)) {
    reject(
        field, text,
        fmt::format("a whole number up to {}, with no separators", std::numeric_limits<T>::max()));
  }
}

}  // namespace tilecast::codegen
