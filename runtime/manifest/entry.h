// A manifest as it was written, with its lists multiplied out.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/skeletons/gemm/schedules.h"
#include "codegen/spec/layer_spec.h"
#include "codegen/user/user_program.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {

inline constexpr std::string_view manifest_heading = "tilecast-manifest";
inline constexpr std::int64_t manifest_version = 1;
/// The line of text between a GEMM's two programs.
inline constexpr std::string_view program_ruler = "// -----";

/// Rows or tokens. By default, all that a call can have.
struct CountRange {
  static constexpr std::int64_t unbounded = std::numeric_limits<std::int64_t>::max();

  std::int64_t first = 1;
  std::int64_t last = unbounded;
};

/// The fields that follow from the row count, unless a line gives them.
struct GivenFields {
  bool size = false;
  bool wide = false;
  bool row_align = false;
  bool step = false;
};

/// One combination of a line's lists.
struct ManifestEntry {
  std::size_t line = 0;
  std::optional<codegen::Target> only_target;
  /// Without it, the entry is the one kernel of `spec`.
  std::optional<CountRange> counts;
  codegen::KernelSpec spec;  ///< Not resolved.
  GivenFields given;
  /// Of a GEMM with `counts`. An `sm_count` of 0 leaves it to the target, for a layer too.
  codegen::GemmProblem problem{.tile_size = 0, .n = 0, .k = 0, .sm_count = 0};
  std::optional<codegen::LayerSpec> layer;  ///< Takes the place of `spec`.
  /// Those that follow the line: a program, or a GEMM's epilogue and decoder.
  std::shared_ptr<const std::vector<std::string>> program_texts;

  /// A card has one target, so sm_90 and sm_90a name the same.
  [[nodiscard]] bool serves(codegen::Target target) const {
    return only_target.value_or(target).sm == target.sm;
  }

  /// Removes a whole schedule, as tilecast writes them, and says whether there was one.
  bool drop_schedule() {
    const codegen::GemmSchedule& tiles = spec.gemm.schedule;
    if (spec.schedule.threads == 0 && (tiles.tokens == 0 || tiles.channels == 0)) return false;
    spec.schedule = {};
    spec.gemm.schedule = {};
    return true;
  }
};

/// Puts "`name`:`line`: " before the errors of `body`.
void blame_line(std::string_view name, std::size_t line, const auto& body) {
  try {
    body();
  } catch (const Error& error) {
    fail(error.status, "{}:{}: {}", name, line, error.what());
  } catch (const codegen::SpecError& error) {
    refuse("{}:{}: {}", name, line, error.what());
  }
}

/// Plans no kernel, so tests/fuzz can link it. Errors start with "`name`:LINE: ".
std::vector<ManifestEntry> parse_manifest(std::string_view text, std::string_view name);

/// Gives the entries the hashes of their programs, which can be generated while the result lives.
std::vector<std::shared_ptr<const codegen::UserProgram>> load_programs(
    std::span<ManifestEntry> entries, std::string_view name);

/// Refuses numbers with thousands separators, in a line with no comment.
void refuse_grouped_numbers(std::string_view line);

/// Makes each such number plainly a list, as it was when a pack was built from `manifest`.
std::string with_plain_lists(std::string_view manifest);

}  // namespace tilecast::runtime
