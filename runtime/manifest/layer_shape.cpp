#include "runtime/manifest/layer_shape.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "codegen/moe/routing.h"
#include "codegen/spec/scanning.h"
#include "codegen/spec/spec_text.h"

namespace tilecast::runtime {
namespace {

using Names = std::span<const std::string_view>;

template <class... Name>
constexpr auto names(Name... name) {
  return std::array{std::string_view(name)...};
}

// No weights have the recipes whose names are empty.
constexpr auto weight_names =
    names("bf16", "fp16", "tensor", "", "row", "", "128x128", "mxfp8", "mxfp4", "nvfp4");
constexpr auto layout_names =
    names("row-major", "column-major", "", "padded", "swizzled-128x4", "swizzled-8x4");
constexpr auto format_names =
    names("auto", "unquantized", "fp8-per-tensor", "fp8-per-row", "fp8-groups", "mxfp8", "nvfp4");
constexpr auto gate_names = names("interleaved", "halves");
constexpr auto dtype_names = names("fp32", "fp16", "bf16");
constexpr auto vector_names = names("none", "fp32", "fp16", "bf16");
constexpr auto answers = names("no", "yes");

struct ShapeField {
  std::string_view name;
  std::int64_t LayerShape::* member;
  Names values = {};
  std::int64_t least = 0;
  std::int64_t most = 0;
};

constexpr std::array fields{
    ShapeField{"hidden", &LayerShape::hidden, {}, 16, 1 << 24},
    ShapeField{"intermediate", &LayerShape::intermediate, {}, 16, 1 << 23},
    ShapeField{"experts", &LayerShape::experts, {}, 1, codegen::max_experts},
    ShapeField{"all-experts", &LayerShape::all_experts, {}, 0, INT32_MAX},
    ShapeField{"top-k", &LayerShape::top_k, {}, 1, codegen::max_top_k},
    ShapeField{"weights", &LayerShape::weights, weight_names},
    ShapeField{"scales", &LayerShape::scales, layout_names},
    ShapeField{"format", &LayerShape::format, format_names},
    ShapeField{"gate", &LayerShape::halves, gate_names},
    ShapeField{"in", &LayerShape::input, dtype_names},
    ShapeField{"out", &LayerShape::output, dtype_names},
    ShapeField{"routing-weights", &LayerShape::routing_weights, dtype_names},
    ShapeField{"int64", &LayerShape::int64_ids, answers},
    ShapeField{"bias", &LayerShape::bias, vector_names},
    ShapeField{"fc2-bias", &LayerShape::fc2_bias, vector_names},
    ShapeField{"channel-scales", &LayerShape::channel_scales, answers},
    ShapeField{"scalars", &LayerShape::scalars, answers},
    ShapeField{"calibrated", &LayerShape::calibrated, answers},
    ShapeField{"pow2", &LayerShape::power_of_two, answers},
    ShapeField{"mx-floor", &LayerShape::mx_floor, answers},
    ShapeField{"nvfp4-reciprocal", &LayerShape::nvfp4_reciprocal, answers},
    ShapeField{"tile-size", &LayerShape::tile_size, {}, 0, 256},
};

const ShapeField& field_named(std::string_view name) {
  const auto* found = std::ranges::find(fields, name, &ShapeField::name);
  if (found != fields.end()) return *found;
  std::string known;
  for (const ShapeField& field : fields) known += fmt::format("{}, ", field.name);
  codegen::reject("a field's name", name, "one of " + known + "tokens, sms, target");
}

std::int64_t read_value(const ShapeField& field, std::string_view text) {
  if (field.values.empty()) return read_count(field.name, text, field.least, field.most);
  std::vector known(field.values.begin(), field.values.end());
  std::erase(known, "");
  if (std::ranges::count(known, text) == 0) {
    codegen::reject(field.name, text, fmt::format("one of {}", fmt::join(known, ", ")));
  }
  return std::ranges::find(field.values, text) - field.values.begin();
}

}  // namespace

std::int64_t read_count(std::string_view field, std::string_view text, std::int64_t least,
                        std::int64_t most) {
  std::int64_t count = 0;
  if (!codegen::read_whole_number(text, count) || count < least || count > most) {
    codegen::reject(field, text, fmt::format("a whole number from {} to {}", least, most));
  }
  return count;
}

LayerShape read_layer_shape(std::span<const std::string> words) {
  LayerShape shape;
  for (const std::string_view word : words) {
    const std::size_t equals = word.find('=');
    const ShapeField& field = field_named(word.substr(0, equals));
    shape.*field.member = read_value(field, word.substr(equals + 1));
  }
  if (shape.input == LayerShape::unset) {
    shape.input = static_cast<std::int64_t>(
        shape.weights == LayerShape::fp16 ? codegen::Format::fp16 : codegen::Format::bf16);
  }
  if (shape.output == LayerShape::unset) shape.output = shape.input;
  for (const ShapeField& field : fields) {
    if (shape.*field.member != LayerShape::unset) continue;
    throw codegen::SpecError(fmt::format(
        "{} is missing; try 'moe hidden=7168 intermediate=2048 experts=32 top-k=8 weights=128x128'",
        field.name));
  }
  if (shape.tile_size % 8 != 0) {
    codegen::reject("tile-size", std::to_string(shape.tile_size), "a multiple of 8");
  }
  return shape;
}

std::string to_text(const LayerShape& shape) {
  constexpr LayerShape defaults;
  std::string line = "moe";
  for (const ShapeField& field : fields) {
    const std::int64_t value = shape.*field.member;
    if (value == defaults.*field.member) continue;
    line += field.values.empty() ? fmt::format(" {}={}", field.name, value)
                                 : fmt::format(" {}={}", field.name, field.values[value]);
  }
  return line;
}

}  // namespace tilecast::runtime
