#include "runtime/tuning/format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <boost/algorithm/string/case_conv.hpp>
#include <locale>
#include <map>
#include <optional>
#include <sstream>

#include "codegen/spec/request.h"
#include "codegen/spec/scanning.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

constexpr std::string_view magic = "tilecast-tuning";
constexpr std::int64_t version = 1;
constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
constexpr std::int64_t max_size = std::int64_t{1} << 40;

constexpr std::array size_fields{std::pair{"rows", &TuningSizes::rows},
                                 std::pair{"n", &TuningSizes::n},
                                 std::pair{"k", &TuningSizes::k},
                                 std::pair{"batches", &TuningSizes::batches},
                                 std::pair{"tile-size", &TuningSizes::tile_size},
                                 std::pair{"main-loop", &TuningSizes::main_loop},
                                 std::pair{"orientation", &TuningSizes::orientation}};

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view spaces = " \t\v\f";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

std::string lower(std::string_view text) {
  return boost::to_lower_copy(std::string(text), std::locale::classic());
}

std::int64_t read_number(std::string_view name, std::string_view digits) {
  std::int64_t value = 0;
  if (!codegen::read_whole_number(digits, value) || value < 0 || value > max_size) {
    fail(TILECAST_ERROR_FILE, "{} is {:?}, but must be a whole number up to 2^40", name,
         digits.substr(0, 32));
  }
  return value;
}

void read_field(Choice& choice, std::string_view name, std::string_view value) {
  const auto* size =
      std::ranges::find_if(size_fields, [&](const auto& field) { return field.first == name; });
  if (size != size_fields.end()) {
    choice.sizes.*size->second = read_number(name, value);
  } else if (name == "sms") {
    choice.sm_count = read_number(name, value);
  } else if (name == "use" && value == "default") {
    choice.keeps_default = true;
  } else {
    fail(TILECAST_ERROR_FILE, "{:?} is no field of a tuning result", name.substr(0, 32));
  }
}

Choice read_choice(std::string_view line) {
  if (std::ranges::count(line, '|') != 2) {
    fail(TILECAST_ERROR_FILE, "it must be written CARD | SIZES | SPEC");
  }
  Choice choice;
  choice.card = trimmed(codegen::take_until(line, '|'));
  std::string fields = lower(trimmed(codegen::take_until(line, '|')));
  std::ranges::replace(fields, '=', ' ');
  std::istringstream words(fields);
  for (std::string name; words >> name;) {
    std::string value;
    words >> value;
    read_field(choice, name, value);
  }
  if (choice.sizes.rows == 0) fail(TILECAST_ERROR_FILE, "it needs rows=N");
  choice.sizes.rows = row_bucket(choice.sizes.rows);
  choice.spec = codegen::parse_spec(line);
  const codegen::GemmSchedule& schedule = choice.spec.gemm.schedule;
  const auto allows = [](std::int64_t wanted, auto found) {
    return wanted == 0 || wanted == static_cast<std::int64_t>(found);
  };
  if (!allows(choice.sizes.main_loop, schedule.loop) ||
      !allows(choice.sizes.orientation, schedule.orientation)) {
    fail(TILECAST_ERROR_FILE, "its schedule disagrees with main-loop or orientation");
  }
  return choice;
}

/// The line of a choice, up to its spec.
std::string job_text(const Choice& choice) {
  return fmt::format("{} | sms={} {}", choice.card, choice.sm_count, sizes_text(choice.sizes));
}

struct Line {
  std::string_view text;  ///< With its comment.
  std::optional<Choice> choice;
  std::string problem;

  /// Equal for lines of which one replaces the other.
  [[nodiscard]] std::string key() const {
    if (!choice) return std::string(text);
    return lower(job_text(*choice)) + '\n' + codegen::to_text(codegen::unscheduled(choice->spec));
  }
};

/// Files that were joined end to end have several.
bool is_heading(std::string_view content) {
  if (lower(content.substr(0, magic.size())) != magic) return false;
  const std::int64_t found = read_number("its version", trimmed(content.substr(magic.size())));
  if (found != version) {
    fail(TILECAST_ERROR_FILE, "it has version {}, but this release reads version {}", found,
         version);
  }
  return true;
}

/// All but headings and blank lines. Comments alone need a heading only in a file to be rewritten.
std::vector<Line> read_lines(std::string_view text, bool is_rewritten = false) {
  if (text.size() > max_tuning_bytes) {
    fail(TILECAST_ERROR_FILE, "it is over the limit of {} MiB", max_tuning_bytes >> 20);
  }
  if (text.find('\0') != std::string_view::npos) {
    fail(TILECAST_ERROR_FILE, "it has zero bytes, as UTF-16 does, but must be UTF-8 text");
  }
  const char line_end = text.find('\n') != std::string_view::npos ? '\n' : '\r';
  if (static_cast<std::size_t>(std::ranges::count(text, line_end)) > max_tuning_lines) {
    fail(TILECAST_ERROR_FILE, "it is over the limit of {} lines", max_tuning_lines);
  }
  std::vector<Line> lines;
  bool has_heading = false;
  const auto require_heading = [&] {
    if (!has_heading) fail(TILECAST_ERROR_FILE, "it must start with '{} {}'", magic, version);
  };
  for (std::size_t number = 1; !text.empty(); ++number) {
    std::string_view whole = trimmed(codegen::take_until(text, line_end));
    if (whole.starts_with(byte_order_mark)) whole.remove_prefix(byte_order_mark.size());
    whole = trimmed(whole.substr(0, whole.find_last_not_of('\r') + 1));
    if (whole.empty()) continue;
    const std::string_view content = trimmed(whole.substr(0, whole.find('#')));
    if (is_heading(content)) {
      has_heading = true;
      continue;
    }
    Line& line = lines.emplace_back(Line{whole, {}, {}});
    if (content.empty()) continue;
    require_heading();
    try {
      line.choice = read_choice(content);
    } catch (const std::runtime_error& error) {
      line.problem = fmt::format("line {}: {}", number, error.what());
    }
  }
  if (is_rewritten && !lines.empty()) require_heading();
  return lines;
}

std::string text_of(const std::vector<std::string_view>& lines) {
  std::string text = fmt::format("{} {}\n", magic, version);
  for (const std::string_view line : lines) text += fmt::format("{}\n", line);
  return text;
}

}  // namespace

std::int64_t row_bucket(std::int64_t rows) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(rows)));
}

std::string sizes_text(const TuningSizes& sizes) {
  std::string text;
  for (const auto& [name, field] : size_fields) {
    if (sizes.*field != 0)
      text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, sizes.*field);
  }
  return text;
}

ParsedTuning parse_tuning(std::string_view text) {
  ParsedTuning parsed;
  for (Line& line : read_lines(text)) {
    if (line.choice) parsed.choices.push_back(std::move(*line.choice));
    if (!line.problem.empty()) parsed.ignored.push_back(std::move(line.problem));
  }
  return parsed;
}

std::string merge_tuning(std::string_view older, std::string_view newer) {
  std::vector<std::string_view> merged;
  std::map<std::string, std::size_t> places;
  for (const bool is_older : {true, false}) {
    for (const Line& line : read_lines(is_older ? older : newer, is_older)) {
      const auto [place, is_new] = places.try_emplace(line.key(), merged.size());
      // The user's comments may repeat.
      const bool is_added = is_new || (is_older && !line.choice);
      (is_added ? merged.emplace_back() : merged[place->second]) = line.text;
    }
  }
  if (merged.empty()) return "";
  std::string text = text_of(merged);
  if (text.size() > max_tuning_bytes || merged.size() >= max_tuning_lines) {
    fail(TILECAST_ERROR_FILE, "it would be over the limit of {} MiB or {} lines",
         max_tuning_bytes >> 20, max_tuning_lines);
  }
  return text;
}

std::string tuning_for_target(std::string_view text, codegen::Target target) {
  std::vector<std::string_view> kept;
  for (const Line& line : read_lines(text)) {
    if (line.choice && line.choice->spec.target == target) kept.push_back(line.text);
  }
  return kept.empty() ? "" : text_of(kept);
}

std::string tuning_text(const Choice& choice, std::string_view comment) {
  return text_of(
      {fmt::format("{}{} | {}  # {}", job_text(choice), choice.keeps_default ? " use=default" : "",
                   codegen::to_text(choice.spec), comment)});
}

}  // namespace tilecast::runtime
