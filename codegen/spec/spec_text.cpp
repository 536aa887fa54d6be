// A spec's line of text: the operation, then name=value fields. docs/kernels.md lists them.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

#include <algorithm>
#include <array>
#include <set>

#include "codegen/spec/schedules.h"

namespace tilecast::codegen {
namespace {

using llvm::StringRef;

constexpr std::size_t max_line_bytes = 4096;

// In the order of each enum.
constexpr auto names(Operation /*tag*/) {
  return std::array{"quantize", "dequantize", "amax", "clear-amax", "scale-from-amax"};
}
constexpr auto names(Format /*tag*/) { return std::array{"fp32", "fp16", "bf16", "e4m3", "e5m2"}; }
constexpr auto names(Recipe /*tag*/) {
  return std::array{"tensor", "group", "row", "1x128", "128x128"};
}
constexpr auto names(ScaleLayout /*tag*/) {
  return std::array{"row-major", "column-major", "packed-ue8m0", "padded"};
}
constexpr auto names(ScaleSource /*tag*/) {
  return std::array{"one", "given", "current", "current-kept"};
}
constexpr auto names(JobSize /*tag*/) { return std::array{"large", "small"}; }
constexpr auto names(bool /*tag*/) { return std::array{"no", "yes"}; }

template <class T>
concept Named = std::is_enum_v<T> || std::is_same_v<T, bool>;

[[noreturn]] void reject(StringRef field, StringRef text, const std::string& expected) {
  std::string shown;
  llvm::raw_string_ostream stream(shown);
  llvm::printEscapedString(text.take_front(64), stream);
  throw SpecError(fmt::format("{} is '{}', but must be {}", field.str(), shown, expected));
}

template <Named T>
std::string show(T value) {
  return names(value).at(static_cast<std::size_t>(value));
}
std::string show(std::int64_t value) { return std::to_string(value); }
std::string show(const Target& target) { return target.name(); }
std::string show(const AxisSchedule& axis) {
  return fmt::format("{}x{}x{}x{}", axis.vector, axis.lanes, axis.warps, axis.repeats);
}

template <Named T>
void read(StringRef field, StringRef text, T& value) {
  const auto choices = names(value);
  const auto found = std::ranges::find_if(choices, [&](StringRef name) { return name == text; });
  if (found == choices.end())
    reject(field, text, fmt::format("one of {}", fmt::join(choices, ", ")));
  value = static_cast<T>(found - choices.begin());
}

template <std::integral T>
  requires(!Named<T>)
void read(StringRef field, StringRef text, T& value) {
  if (text.getAsInteger(10, value)) {
    reject(field, text, fmt::format("a whole number up to {}", std::numeric_limits<T>::max()));
  }
}

void read(StringRef field, StringRef text, Target& target) {
  target = Target::emulator();
  if (text == "emulator") return;
  StringRef rest = text;
  if (!rest.consume_front("sm_") || rest.consumeInteger(10, target.sm) || target.sm == 0 ||
      !(rest.empty() || rest == "a" || rest == "f")) {
    reject(field, text, "emulator, or a GPU such as sm_90a");
  }
  if (!rest.empty()) target.suffix = rest.front();
}

void read(StringRef field, StringRef text, AxisSchedule& axis) {
  llvm::SmallVector<StringRef> parts;
  text.split(parts, 'x');
  if (parts.size() != 4) reject(field, text, "VECTORxLANESxWARPSxREPEATS");
  read(field, parts[0], axis.vector);
  read(field, parts[1], axis.lanes);
  read(field, parts[2], axis.warps);
  read(field, parts[3], axis.repeats);
}

/// Calls `visit(name, field, shown)` for each field, in the order of the canonical line.
template <class Spec>
void for_each_field(Spec& spec, auto visit) {
  const bool converts =
      spec.operation == Operation::quantize || spec.operation == Operation::dequantize;
  visit("recipe", spec.recipe, converts);
  visit("in", spec.input, !is_scalar(spec));
  visit("out", spec.output, converts || spec.operation == Operation::scale_from_amax);
  visit("width", spec.width, !is_scalar(spec));
  visit("group", spec.group, spec.recipe == Recipe::group);
  visit("scales", spec.scales, spec.recipe != Recipe::tensor);
  visit("scale", spec.scale, spec.scale != ScaleSource::one);
  visit("pow2", spec.power_of_two, spec.power_of_two);
  visit("amax", spec.amax, spec.amax);
  visit("noop", spec.noop, spec.noop);
  visit("align", spec.align, !is_scalar(spec));
  visit("wide", spec.wide, spec.wide);
  visit("size", spec.size, false);
  visit("walk-rows", spec.schedule.rows, !is_scalar(spec));
  visit("walk-columns", spec.schedule.columns, !is_scalar(spec));
  visit("threads", spec.schedule.threads, !is_scalar(spec));
  visit("target", spec.target, true);
}

void read_field(KernelSpec& spec, StringRef name, StringRef text) {
  std::vector<std::string_view> others;
  bool known = false;
  for_each_field(spec, [&](StringRef candidate, auto& field, bool /*shown*/) {
    others.push_back(candidate);
    if (candidate != name) return;
    read(name, text, field);
    known = true;
  });
  if (!known) reject("a field's name", name, fmt::format("one of {}", fmt::join(others, ", ")));
}

/// Splits at white space, except beside an equals sign.
std::vector<std::string> words_of(StringRef line) {
  line.consume_front("\xEF\xBB\xBF");
  llvm::SmallVector<StringRef> pieces;
  llvm::SplitString(line, pieces);
  std::vector<std::string> words;
  for (const StringRef piece : pieces) {
    const bool continues = !words.empty() && (words.back().ends_with('=') || piece.front() == '=');
    (continues ? words.back() : words.emplace_back()) += piece.lower();
  }
  return words;
}

}  // namespace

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
  KernelSpec spec;
  spec.group = 128;
  read("the operation", words.front(), spec.operation);
  if (spec.operation == Operation::dequantize) std::swap(spec.input, spec.output);
  std::set<StringRef> seen;
  for (const StringRef word : llvm::drop_begin(words)) {
    if (!word.contains('=')) reject("a field", word, "written NAME=VALUE");
    const auto [name, text] = word.split('=');
    read_field(spec, name, text);
    if (!seen.insert(name).second) throw SpecError(fmt::format("{} is given twice", name.str()));
  }
  return resolve(spec);
}

}  // namespace tilecast::codegen
