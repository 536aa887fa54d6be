#include "tests/gemm/product.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>
#include <string>

namespace tilecast::test::products {
namespace {

template <typename Enum>
const char* word_for(Enum value, std::initializer_list<const char*> words) {
  return std::data(words)[static_cast<size_t>(value)];
}

std::string text_of(Placement placement) {
  if (placement.offset == 0 && placement.gap == 0) return "";
  return fmt::format(",offset:{},gap:{}", placement.offset, placement.gap);
}

std::string text_of(const Format& format) {
  return fmt::format("{},{},{}{}{}{}{}", name_of(format.dtype),
                     word_for(format.scaled, {"unscaled", "tensor", "batch", "row", "groups",
                                              "blocks", "mx", "nvfp4", "integers"}),
                     name_of(format.layout), text_of(format.placement),
                     word_for(format.amax, {"", ",amax", ",amax-of-each-batch"}),
                     format.pads_each_batch ? ",each-batch-padded" : "",
                     format.scaled == Scaled::integers
                         ? fmt::format(",group:{},{}", format.group, name_of(format.scale_dtype))
                         : "");
}

}  // namespace

int64_t Product::output_rows() const {
  if (batches == Batches::one) return rows[0];
  int64_t total = batches == Batches::device ? int64_t{spare_tiles} * tile_size : 0;
  for (const int32_t count : rows) total += reference::round_up(count, tile_size);
  return ends_unpadded ? total - reference::round_up(rows.back(), tile_size) + rows.back() : total;
}

std::ostream& operator<<(std::ostream& stream, const Product& product) {
  const Product& p = product;
  const Epilogue& e = p.epilogue;
  const auto show = [&](bool wanted, const char* name, const auto& value) {
    if (wanted) stream << fmt::format(" {}={}", name, value);
  };
  const size_t shown = std::min<size_t>(p.rows.size(), 16);
  stream << fmt::format("{} rows=[{}{}] n={} k={} activations={} weights={} output={},{},{}{}",
                        word_for(p.batches, {"dense", "host", "device"}),
                        fmt::join(std::span(p.rows).first(shown), ","),
                        shown < p.rows.size() ? fmt::format(",... {} in all", p.rows.size()) : "",
                        p.n, p.k, text_of(p.inputs.activations), text_of(p.inputs.weights),
                        name_of(p.output.dtype), name_of(p.output.recipe), name_of(p.output.layout),
                        text_of(p.output_placement));
  show(p.output.power_of_two, "pow2", "yes");
  show(p.output.scale.has_value(), "scale", p.output.scale.value_or(0));
  show(p.output.mx_floor, "floor", "yes");
  show(p.output.nvfp4_reciprocal, "reciprocal", "yes");
  show(p.output.global_amax.has_value(), "amax", p.output.global_amax.value_or(0));
  show(p.batches != Batches::one, "tile_size", p.tile_size);
  show(p.batches == Batches::device, "spare_tiles", p.spare_tiles);
  show(p.ends_unpadded, "ends_unpadded", "yes");
  show(p.routed_tokens.has_value(), "routed_tokens", p.routed_tokens.value_or(0));
  show(p.scales_follow, "scales_follow", "yes");
  show(e.token_scales.has_value(), "token_scales", name_of(e.token_scales.value_or(fp32)));
  show(e.channel_scales, "channel_scales", "yes");
  show(e.bias.has_value(), "bias", name_of(e.bias.value_or(fp32)));
  show(e.swiglu.has_value(), "swiglu",
       word_for(e.swiglu.value_or(TILECAST_GATE_INTERLEAVED_UP_FIRST),
                {"interleaved-up-first", "interleaved-gate-first", "halves-up-first",
                 "halves-gate-first"}));
  show(true, "scalars", word_for(e.scalars, {"none", "shared", "each-batch", "gpt-oss"}));
  show(true, "loop", word_for(p.variant.loop, {"auto", "hopper", "portable"}));
  show(true, "on_m", word_for(p.variant.orientation, {"auto", "tokens", "channels"}));
  show(true, "schedule", p.schedule);
  show(p.repacked, "repacked", "yes");
  show(p.fast_accumulation, "fast_accumulation", "yes");
  show(true, "values", p.exact ? "exact" : "ordinary");
  return stream << " seed=" << p.seed;
}

}  // namespace tilecast::test::products
