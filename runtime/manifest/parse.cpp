// From a manifest's file or text to its entries.
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <system_error>

#include "codegen/spec/spec_text.h"
#include "runtime/manifest/entry.h"
#include "runtime/manifest/manifest.h"
#include "runtime/support/error.h"
#include "runtime/support/files.h"

namespace tilecast::runtime {
namespace {

using codegen::read_count;
using codegen::reject;
using codegen::SpecError;

constexpr std::size_t max_combinations = 65536;
constexpr std::size_t max_line_combinations = 4096;

// A GEMM's schedules are ranked at each of its row counts, which outweighs all other planning.
// Longer ranges than this are sampled, and so cost about the same.
constexpr std::int64_t counts_of_a_full_range = 1024;
constexpr std::int64_t max_full_ranges = 2048;
constexpr std::int64_t max_line_full_ranges = 256;

/// A line that lists kernels.
struct WrittenLine {
  std::size_t number;
  std::string_view text;
  std::string operation;
  std::vector<std::string> program_texts;
};

struct Field {
  std::string_view name;
  std::vector<std::string_view> values;
};

/// Takes the words after the operation.
std::vector<Field> fields_of(std::span<const std::string> words) {
  std::vector<Field> fields;
  std::set<std::string_view> seen;
  for (const std::string_view word : words) {
    const std::size_t equals = word.find('=');
    if (equals == std::string_view::npos) reject("a field", word, "written NAME=VALUE");
    const Field& field = fields.emplace_back(
        Field{word.substr(0, equals), codegen::split(word.substr(equals + 1), ",")});
    if (!seen.insert(field.name).second) reject("a repeated field", field.name, "given once");
    // As in "4, 096".
    const auto is_padded = [](std::string_view value) {
      return value.size() == 3 && value[0] == '0';
    };
    if (std::any_of(field.values.begin() + 1, field.values.end(), is_padded)) {
      reject("a field", word, "written without thousands separators, since commas make a list");
    }
  }
  return fields;
}

/// Stops counting over the limit.
std::size_t combinations_of(std::span<const Field> fields) {
  std::size_t count = 1;
  for (const Field& field : fields) {
    count = std::min(count * field.values.size(), max_line_combinations + 1);
  }
  return count;
}

CountRange read_range(std::string_view field, std::string_view text) try {
  if (text == "all") return {};
  const std::size_t dots = text.find("..");
  const std::int64_t first = read_count(field, text.substr(0, dots), 1, codegen::max_elements);
  if (dots == std::string_view::npos) return {first, first};
  return {first, read_count(field, text.substr(dots + 2), first, codegen::max_elements)};
} catch (const SpecError&) {
  reject(field, text, "all, a count of at least 1, or a rising range such as 1..4096");
}

/// Reads a field that no spec has, and says whether it is one.
bool read_own_field(ManifestEntry& entry, std::string_view operation, std::string_view name,
                    std::string_view text) {
  const bool layer = operation == "moe";
  const bool gemm = operation == "gemm";
  codegen::GemmProblem& problem = entry.problem;
  if (name == "target") {
    entry.only_target = codegen::read_target(text);
  } else if (name == (layer ? "tokens" : "rows")) {
    entry.counts = read_range(name, text);
  } else if (name == "tokens" && (!gemm || text == "all")) {
    throw SpecError("tokens are counted only in a moe line; write rows");
  } else if (name == "sms" && (layer || gemm)) {
    problem.sm_count = read_count(name, text, 1, 4096);
  } else if (gemm && (name == "n" || name == "k")) {
    const std::int64_t extent = read_count(name, text, 16, 1 << 24);
    if (extent % 16 != 0) reject(name, text, "a multiple of 16");
    (name == "n" ? problem.n : problem.k) = extent;
  } else if (gemm && name == "batch-count") {
    problem.batches = read_count(name, text, 1, INT32_MAX);
  } else if (gemm && name == "tile-size") {
    problem.tile_size = read_count(name, text, 8, 256);
    if (problem.tile_size % 8 != 0) reject(name, text, "a multiple of 8");
  } else {
    return false;
  }
  return true;
}

void complete_sizes(ManifestEntry& entry, bool has_sizes, bool has_batch_count) {
  codegen::GemmProblem& problem = entry.problem;
  if (!has_sizes) return;
  if (entry.spec.gemm.batches == codegen::Batches::along_k) {
    throw SpecError("with batches=k one kernel serves all sizes, so give none");
  }
  if (problem.n == 0 || problem.k == 0) {
    throw SpecError("a GEMM's schedule follows from its sizes, so give both n and k");
  }
  const bool batched = entry.spec.gemm.batches != codegen::Batches::one;
  if (batched != has_batch_count || batched != (problem.tile_size != 0)) {
    throw SpecError(batched ? "with its sizes, a grouped GEMM needs batch-count and tile-size"
                            : "batch-count and tile-size need batches=host or device");
  }
  if (!batched) problem.tile_size = 1;
  if (!entry.counts) entry.counts.emplace();
}

/// `combination` numbers a choice of one value from each field.
ManifestEntry read_entry(const std::string& operation, std::span<const Field> fields,
                         std::size_t combination) {
  ManifestEntry entry;
  std::vector<std::string> words{operation};
  for (const auto& [name, values] : fields) {
    const std::string_view value = values[combination % values.size()];
    combination /= values.size();
    if (!read_own_field(entry, operation, name, value)) {
      words.push_back(fmt::format("{}={}", name, value));
    }
  }
  if (operation == "moe") {
    entry.layer = codegen::read_layer_spec(std::span(words).subspan(1));
    if (!entry.counts) entry.counts.emplace();
    return entry;
  }
  const auto has = [&](std::string_view name) {
    return std::ranges::count(fields, name, &Field::name) != 0;
  };
  entry.spec = codegen::read_spec(words);
  entry.given = {has("size"), has("wide"), has("row-align"), has("step")};
  if (operation == "gemm") {
    const auto sizes = {"rows", "n", "k", "batch-count", "tile-size", "sms"};
    complete_sizes(entry, std::ranges::any_of(sizes, has), has("batch-count"));
  }
  return entry;
}

void check_version(std::span<const std::string> words) {
  if (words.size() != 2) throw SpecError("the heading must be 'tilecast-manifest 1'");
  const std::int64_t version = read_count("the version", words[1], 1, INT32_MAX);
  if (version <= manifest_version) return;
  fail(TILECAST_ERROR_FILE,
       "the manifest has version {}, but this release reads up to {}; use a later tilecast",
       version, manifest_version);
}

/// Finds the lines that list kernels, and counts their combinations before any is read.
class LineReader {
 public:
  void read(std::size_t number, std::string_view text) {
    // Files that were joined have theirs in the middle.
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
    if (text.starts_with('|')) return add_program_line(text.substr(text.starts_with("| ") ? 2 : 1));
    text = text.substr(0, text.find('#'));
    if (text.size() > codegen::max_line_bytes) {
      refuse("the line has {} bytes, over the limit of {}", text.size(), codegen::max_line_bytes);
    }
    if (text.empty()) return;
    const std::vector<std::string> words = codegen::words_of(text);
    if (words.empty()) return;
    if (words.front() == manifest_heading) return check_version(words);
    refuse_grouped_numbers(text);
    const std::size_t own = combinations_of(fields_of(std::span(words).subspan(1)));
    if (own > max_line_combinations) {
      refuse(
          "the line's lists multiply to over the limit of {} combinations; list only the sizes "
          "that go together, on lines of their own",
          max_line_combinations);
    }
    combinations += own;
    if (combinations > max_combinations) {
      refuse("this brings the manifest over the limit of {} combinations", max_combinations);
    }
    lines.push_back({number, text, words.front(), {}});
  }

  std::vector<WrittenLine> lines;
  std::size_t combinations = 0;

 private:
  void add_program_line(std::string_view text) {
    const bool after_gemm = !lines.empty() && lines.back().operation == "gemm";
    if (!after_gemm && (lines.empty() || lines.back().operation != "program")) {
      refuse(
          "a line that starts with '|' is a program's text, and must follow a 'program' line or a "
          "'gemm' line");
    }
    std::vector<std::string>& texts = lines.back().program_texts;
    const bool is_ruler = after_gemm && text.starts_with(program_ruler);
    if (texts.empty() || is_ruler) texts.emplace_back();
    if (texts.size() > 2) refuse("a GEMM has at most two programs, an epilogue and a decoder");
    if (!is_ruler) texts.back().append(text).push_back('\n');
  }
};

void add_entries(const WrittenLine& line, std::vector<ManifestEntry>& entries) {
  const std::vector<std::string> words = codegen::words_of(line.text);
  const std::vector<Field> fields = fields_of(std::span(words).subspan(1));
  const bool has_text = !line.program_texts.empty();
  if (line.operation == "program" &&
      has_text == (std::ranges::count(fields, "hash", &Field::name) != 0)) {
    refuse("a program needs either its hash, or its text on the next lines, each after '| '");
  }
  const auto texts =
      has_text ? std::make_shared<const std::vector<std::string>>(line.program_texts) : nullptr;
  for (std::size_t i = 0, count = combinations_of(fields); i < count; ++i) {
    ManifestEntry& entry = entries.emplace_back(read_entry(words.front(), fields, i));
    entry.line = line.number;
    entry.program_texts = texts;
  }
}

std::int64_t ranked_counts(const ManifestEntry& entry) {
  const bool has_gemm = entry.layer || entry.spec.operation == codegen::Operation::gemm;
  if (!has_gemm || !entry.counts) return 0;
  return std::min(entry.counts->last - entry.counts->first + 1, counts_of_a_full_range);
}

/// Adds the work of planning one line's `entries` to `total`.
void limit_planning(std::span<const ManifestEntry> entries, std::int64_t& total) {
  std::int64_t own = 0;
  for (const ManifestEntry& entry : entries) own += ranked_counts(entry);
  total += own;
  const bool line_is_over = own > max_line_full_ranges * counts_of_a_full_range;
  if (!line_is_over && total <= max_full_ranges * counts_of_a_full_range) return;
  refuse(
      "the {} is over the limit of {} GEMMs or layers with {} row counts or more; list fewer "
      "sizes, or give the rows that you need",
      line_is_over ? "line" : "manifest", line_is_over ? max_line_full_ranges : max_full_ranges,
      counts_of_a_full_range);
}

}  // namespace

std::vector<ManifestEntry> parse_manifest(std::string_view text, std::string_view name) {
  if (text.size() > max_manifest_bytes) {
    refuse("{}: the manifest is over the limit of {} bytes", name, max_manifest_bytes);
  }
  if (text.find('\0') != std::string_view::npos) {
    refuse("{}: this is a binary file or UTF-16, but a manifest must be UTF-8 or ASCII", name);
  }
  LineReader reader;
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line(
        text.begin(), std::ranges::find_if(text, [](char c) { return c == '\r' || c == '\n'; }));
    blame_line(name, number, [&] { reader.read(number, line); });
    text.remove_prefix(line.size());
    if (text.starts_with('\r')) text.remove_prefix(1);
    if (text.starts_with('\n')) text.remove_prefix(1);
  }
  std::vector<ManifestEntry> entries;
  entries.reserve(reader.combinations);
  std::set<std::string_view> seen;
  std::int64_t planned_counts = 0;
  for (const WrittenLine& line : reader.lines) {
    // The joined manifests of many ranks repeat their lines.
    if (line.program_texts.empty() && !seen.insert(line.text).second) continue;
    blame_line(name, line.number, [&] {
      const std::size_t first = entries.size();
      add_entries(line, entries);
      limit_planning(std::span(entries).subspan(first), planned_counts);
    });
  }
  return entries;
}

std::string read_manifest(const std::filesystem::path& path) try {
  const File file(path, O_RDONLY);
  std::string text;
  std::array<char, 4096> block;
  while (text.size() <= max_manifest_bytes) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(file.descriptor(), block.data(), block.size()));
    if (count < 0) throw_errno(path.string());
    if (count == 0) return text;
    text.append(block.data(), count);
  }
  refuse("{}: the manifest is over the limit of {} bytes", path.string(), max_manifest_bytes);
} catch (const std::system_error& error) {
  fail(TILECAST_ERROR_FILE, "cannot read the manifest {}", error.what());
}

}  // namespace tilecast::runtime
