// A spec's line of text: the operation, then name=value fields. docs/deployment.md lists them.
#include "codegen/spec/spec_text.h"
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "codegen/schedule/presets.h"
#include "codegen/spec/words.h"

namespace tilecast::codegen {
namespace {

using codegen::read;
using codegen::show;

std::string show(const std::array<std::uint64_t, 2>& hash) {
  return fmt::format("{:016x}{:016x}", hash[0], hash[1]);
}
std::string show(const Target& target) { return target.name(); }
std::string show(const AxisSchedule& axis) {
  return fmt::format("{}x{}x{}x{}", axis.vector, axis.lanes, axis.warps, axis.repeats);
}

void read(std::string_view field, std::string_view text, std::array<std::uint64_t, 2>& hash) {
  if (text.size() != 32 || !read_whole_number(text.substr(0, 16), hash[0], 16) ||
      !read_whole_number(text.substr(16), hash[1], 16)) {
    reject(field, text, "32 hexadecimal digits");
  }
}

void read(std::string_view field, std::string_view text, Target& target) {
  target = Target::emulator();
  if (text == "emulator") return;
  if (text.ends_with('a') || text.ends_with('f')) target.suffix = text.back();
  const std::string_view stem = text.substr(0, text.size() - (target.suffix == 0 ? 0 : 1));
  if (!stem.starts_with("sm_") || !read_whole_number(stem.substr(3), target.sm) || target.sm == 0) {
    reject(field, text, "emulator, or a GPU such as sm_90a");
  }
}

void read(std::string_view field, std::string_view text, AxisSchedule& axis) {
  const std::vector<std::string_view> parts = split(text, "x");
  if (parts.size() != 4) reject(field, text, "VECTORxLANESxWARPSxREPEATS");
  read(field, parts[0], axis.vector);
  read(field, parts[1], axis.lanes);
  read(field, parts[2], axis.warps);
  read(field, parts[3], axis.repeats);
}

void for_each_weights_field(auto& spec, auto visit) {
  auto& gemm = spec.gemm;
  visit("in", spec.input, true);
  auto weights = static_cast<Element>(gemm.weights);
  visit("by", weights, true);
  if constexpr (!std::is_const_v<std::remove_reference_t<decltype(spec)>>) {
    gemm.weights = static_cast<Format>(weights);
  }
  if (spec.operation == Operation::gemm)
    visit("block-scaled", gemm.block_scaled, gemm.block_scaled);
  visit("expanded", gemm.expanded, gemm.expanded != Recipe::tensor);
  visit("weight-group", gemm.integer_group, gemm.expanded == Recipe::int4);
  visit("weight-scales", gemm.decoder_scales, gemm.expanded == Recipe::int4);
}

void for_each_repack_field(auto& spec, auto visit) {
  for_each_weights_field(spec, visit);
  visit("restores", spec.gemm.restores, spec.gemm.restores);
  visit("target", spec.target, true);
}

void for_each_gemm_field(auto& spec, auto visit) {
  const auto option = [&](const char* name, auto& field) {
    visit(name, field, static_cast<bool>(field));
  };
  auto& gemm = spec.gemm;
  constexpr bool reads = !std::is_const_v<std::remove_reference_t<decltype(spec)>>;
  for_each_weights_field(spec, visit);
  option("channel-blocks", gemm.channel_blocks);
  option("transposed-in", gemm.transposed_activations);
  option("transposed-by", gemm.transposed_weights);
  option("repacked", gemm.repacked);
  option("fast-accumulation", gemm.fast_accumulation);
  visit("decoder", spec.decoder, gemm.has_decoder());
  option("decoder-block", gemm.decoder_block);
  visit("decoder-scales", gemm.decoder_scales, gemm.has_decoder());
  option("decoder-table", gemm.decoder_table);
  option("odd-scales", gemm.odd_scales);
  option("batches", gemm.batches);
  option("routed", gemm.routed);
  const bool few = gemm.batches == Batches::few;
  visit("from", spec.moe.source, few);
  option("int64", spec.moe.int64);
  visit("experts", spec.moe.experts, few);
  visit("routing-weights", spec.moe.weights, few);
  option("combines", gemm.combines);
  option("quantizes", gemm.quantizes);
  option("quantizes-pow2", gemm.quantizes_to_powers);
  option("token-scales", gemm.token_scales);
  option("channel-scales", gemm.channel_scales);
  option("bias", gemm.bias);
  option("scalars", gemm.scalars);
  // Short for the two fields after it.
  bool swiglu = gemm.is_swiglu();
  option("swiglu", swiglu);
  if constexpr (reads) {
    if (swiglu) std::tie(gemm.activation, gemm.gated) = std::pair(Activation::silu, true);
  }
  visit("activation", gemm.activation, !swiglu && gemm.activation != Activation::none);
  visit("gated", gemm.gated, !swiglu && gemm.gated);
  option("interleaved", gemm.interleaved);
  visit("epilogue", spec.program, has_epilogue(spec));
  option("epilogue-block", gemm.epilogue_block);
  option("epilogue-exchanges", gemm.epilogue_exchanges);
  option("odd-operands", gemm.odd_operands);
  option("accumulate", gemm.accumulate);
  option("padded-n", gemm.padded_n);
  visit("out", spec.output, true);
  option("recipe", spec.recipe);
  option("group", spec.group);
  visit("scales", spec.scales, spec.recipe != Recipe::tensor);
  option("pow2", spec.power_of_two);
  option("scale", spec.scale);
  option("mx-floor", spec.mx_floor);
  option("nvfp4-reciprocal", spec.nvfp4_reciprocal);
  option("amax", spec.amax);
  option("scale-inv", gemm.scale_inv);
  visit("width-unit", gemm.width_unit, true);
  visit("align", spec.align, true);
  auto& schedule = gemm.schedule;
  visit("loop", schedule.loop, true);
  visit("m-side", schedule.orientation, true);
  visit("tokens", schedule.tokens, true);
  visit("channels", schedule.channels, true);
  visit("slices", schedule.slices, true);
  visit("stages", schedule.stages, true);
  visit("cluster", schedule.cluster, true);
  visit("splits", schedule.splits, schedule.splits != 1);
  visit("target", spec.target, true);
}

void for_each_route_field(auto& spec, auto visit) {
  auto& moe = spec.moe;
  visit("from", moe.source, true);
  visit("int64", moe.int64, moe.int64);
  visit("in", moe.weights, moe.source == RouteSource::logits);
  visit("experts", moe.experts, true);
  visit("step", moe.step, moe.step != RouteStep::whole);
  visit("target", spec.target, true);
}

/// Calls `visit(name, field, shown)` for each field, in the order of the canonical line.
template <class Spec>
void for_each_field(Spec& spec, auto visit) {
  const Operation operation = spec.operation;
  if (operation == Operation::gemm) return for_each_gemm_field(spec, visit);
  if (operation == Operation::route) return for_each_route_field(spec, visit);
  if (operation == Operation::repack) return for_each_repack_field(spec, visit);
  const bool combines = operation == Operation::combine;
  const bool converts = operation == Operation::quantize || operation == Operation::dequantize;
  // Most fields are shown only if they are not the first of their choices.
  const auto option = [&](const char* name, auto& field) {
    visit(name, field, static_cast<bool>(field));
  };
  visit("recipe", spec.recipe, converts || spec.recipe != Recipe::tensor);
  visit("in", spec.input,
        converts || combines || operation == Operation::amax || operation == Operation::transpose);
  visit("out", spec.output,
        converts || combines || operation == Operation::scale_from_amax ||
            operation == Operation::sum_rows);
  visit("hash", spec.program, operation == Operation::program);
  visit("width", spec.width, !is_scalar(spec));
  visit("top-k", spec.moe.top_k, combines);
  visit("routing-weights", spec.moe.weights, combines);
  const bool integers = converts && spec.recipe == Recipe::int4;
  visit("group", spec.group, integers || spec.group != 0);
  visit("scale-dtype", spec.integer_scales, integers);
  visit("scales", spec.scales, spec.recipe != Recipe::tensor && operation != Operation::amax);
  option("from-scales", spec.from_scales);
  visit("rowwise", spec.rowwise, !spec.rowwise);
  option("columnwise", spec.columnwise);
  option("from-columnwise", spec.from_columnwise);
  option("scale", spec.scale);
  option("pow2", spec.power_of_two);
  option("clamp", spec.clamp);
  option("mx-floor", spec.mx_floor);
  option("nvfp4-2d", spec.nvfp4_2d);
  option("nvfp4-reciprocal", spec.nvfp4_reciprocal);
  option("stochastic", spec.stochastic);
  option("seeded", spec.seeded);
  option("hides-nan", spec.hides_nan);
  auto& prologue = spec.prologue;
  option("gathered", prologue.gathered);
  option("residual", prologue.residual);
  option("residual-output", prologue.residual_output);
  option("norm", prologue.norm);
  visit("weights", prologue.weights, prologue.norm != Norm::none);
  option("zero-centered", prologue.zero_centered);
  option("beta", prologue.beta);
  option("mean", prologue.mean);
  option("rsigma", prologue.rsigma);
  option("activation", prologue.activation);
  option("gated", prologue.gated);
  option("backward", prologue.backward);
  option("bias-gradient", prologue.bias_gradient);
  option("gamma-gradient", prologue.gamma_gradient);
  option("beta-gradient", prologue.beta_gradient);
  option("hadamard", spec.hadamard);
  option("sign-matrix", spec.sign_matrix);
  option("amax", spec.amax);
  option("columnwise-amax", spec.columnwise_amax);
  option("most-recent", spec.most_recent);
  option("noop", spec.noop);
  option("independent", spec.moe.independent);
  option("members", spec.members);
  option("first-dims", spec.first_dims);
  option("offsets", spec.offsets);
  option("shared-views", spec.shared_views);
  visit("align", spec.align, !is_scalar(spec));
  visit("row-align", spec.row_align, spec.row_align != 16);
  option("wide", spec.wide);
  visit("size", spec.size, false);
  const bool walks = !is_scalar(spec);
  visit("walk-rows", spec.schedule.rows, walks);
  visit("walk-columns", spec.schedule.columns, walks);
  visit("threads", spec.schedule.threads, walks);
  visit("target", spec.target, true);
}

void read_field(KernelSpec& spec, std::string_view name, std::string_view text) {
  std::vector<std::string_view> others;
  bool known = false;
  for_each_field(spec, [&](std::string_view candidate, auto& field, bool /*shown*/) {
    others.push_back(candidate);
    if (candidate != name) return;
    read(name, text, field);
    known = true;
  });
  if (!known) reject("a field's name", name, fmt::format("one of {}", fmt::join(others, ", ")));
}

}  // namespace

void reject(std::string_view field, std::string_view text, const std::string& expected) {
  std::string shown;
  for (const unsigned char c : text.substr(0, 64)) {
    shown += c >= ' ' && c <= '~' ? std::string(1, c) : fmt::format("\\{:02X}", c);
  }
  throw SpecError(fmt::format("{} is '{}', but must be {}", field, shown, expected));
}

std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  for (std::size_t start = 0; start <= text.size(); start += parts.back().size() + 1) {
    parts.push_back(text.substr(start, text.find_first_of(separators, start) - start));
  }
  return parts;
}

std::vector<std::string> words_of(std::string_view line) {
  if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
  const auto joins = [](char c) { return c == '=' || c == ',' || c == '.'; };
  std::vector<std::string> words;
  for (const std::string_view piece : split(line, " \t\n\v\f\r")) {
    if (piece.empty()) continue;
    const bool continues = !words.empty() && (joins(words.back().back()) || joins(piece.front()));
    std::string& word = continues ? words.back() : words.emplace_back();
    for (const char c : piece) word += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return words;
}

std::int64_t read_count(std::string_view field, std::string_view text, std::int64_t least,
                        std::int64_t most) {
  std::int64_t count = 0;
  if (!read_whole_number(text, count) || count < least || count > most) {
    reject(field, text, fmt::format("a whole number from {} to {}", least, most));
  }
  return count;
}

Target read_target(std::string_view text) {
  Target target;
  read("target", fmt::format("{}", fmt::join(words_of(text), " ")), target);
  return target;
}

std::string Target::name() const {
  if (is_emulator()) return "emulator";
  return fmt::format("sm_{}{}", sm, suffix == 0 ? "" : std::string(1, suffix));
}

std::string to_text(const KernelSpec& spec) {
  std::string line = show(spec.operation);
  for_each_field(spec, [&](const char* name, const auto& field, bool shown) {
    if (shown) line += fmt::format(" {}={}", name, show(field));
  });
  return line;
}

KernelSpec parse_spec(std::string_view line) {
  if (line.size() > max_line_bytes) {
    throw SpecError(
        fmt::format("the spec has {} bytes, over the limit of {}", line.size(), max_line_bytes));
  }
  const std::vector<std::string> words = words_of(line);
  if (words.empty()) throw SpecError("the spec is empty; try 'quantize width=7168'");
  return resolve(read_spec(words));
}

KernelSpec read_spec(std::span<const std::string> words) {
  KernelSpec spec;
  spec.group = 128;
  read("the operation", words.front(), spec.operation);
  if (spec.operation == Operation::dequantize || spec.operation == Operation::sum_rows) {
    std::swap(spec.input, spec.output);
  }
  if (spec.operation == Operation::combine) spec.output = spec.input;
  std::set<std::string_view> seen;
  for (const std::string_view word : words.subspan(1)) {
    const std::size_t equals = word.find('=');
    if (equals == word.npos) reject("a field", word, "written NAME=VALUE");
    const std::string_view name = word.substr(0, equals);
    read_field(spec, name, word.substr(equals + 1));
    if (!seen.insert(name).second) throw SpecError(fmt::format("{} is given twice", name));
  }
  if (spec.operation == Operation::gemm || spec.operation == Operation::repack) {
    if (spec.gemm.expanded == Recipe::int4) {
      if (!seen.contains("weight-group")) spec.gemm.integer_group = 128;
      if (!seen.contains("weight-scales")) spec.gemm.decoder_scales = Element{TILECAST_DTYPE_BF16};
    }
    const Format codes = default_codes(spec.gemm.expanded);
    if (!seen.contains("by")) spec.gemm.weights = spec.gemm.expands() ? codes : spec.input;
    if (!seen.contains("out") && spec.recipe == Recipe::tensor) spec.output = Format::bf16;
  }
  const bool dequantizes = spec.operation == Operation::dequantize;
  if (spec.recipe != Recipe::tensor && !seen.contains(dequantizes ? "in" : "out")) {
    (dequantizes ? spec.input : spec.output) = default_codes(spec.recipe);
  }
  return spec;
}

}  // namespace tilecast::codegen
