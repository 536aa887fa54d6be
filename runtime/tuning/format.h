// The text in which tuning results are stored. docs/deployment.md describes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::runtime {

inline constexpr std::size_t max_tuning_bytes = std::size_t{16} << 20;
inline constexpr std::size_t max_tuning_lines = std::size_t{1} << 16;

/// What the best schedule depends on, beside the card and the spec. 0 where it does not apply.
struct TuningSizes {
  std::int64_t rows = 0;  ///< In a choice, their row_bucket().
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batches = 0;
  std::int64_t tile_size = 0;
  /// What the config restricts a GEMM to, as the public enums number it.
  std::int64_t main_loop = 0;
  std::int64_t orientation = 0;

  bool operator==(const TuningSizes&) const = default;
};

/// Row counts share a choice if they round up to the same power of two.
std::int64_t row_bucket(std::int64_t rows);

/// "rows=4096 n=7168 k=2048".
std::string sizes_text(const TuningSizes& sizes);

/// The outcome of tuning one kernel.
struct Choice {
  std::string card;
  std::int64_t sm_count = 0;
  TuningSizes sizes;
  codegen::KernelSpec spec;  ///< The winner, resolved.
  /// Nothing beat the default, so each row count of the bucket keeps its own.
  bool keeps_default = false;
};

struct ParsedTuning {
  std::vector<Choice> choices;  ///< In the text's order; a later one overrules an earlier one.
  /// For each line that this release cannot use, "line N: " and why.
  std::vector<std::string> ignored;
};

// These throw TILECAST_ERROR_FILE for text that is too large, lacks the heading, or has a later
// version. Empty text has no choices.

ParsedTuning parse_tuning(std::string_view text);

/// Where both have a choice for the same job, `newer` wins. Keeps lines that it cannot read.
std::string merge_tuning(std::string_view older, std::string_view newer);

/// Only the choices for `target`; empty if there are none.
std::string tuning_for_target(std::string_view text, codegen::Target target);

/// A whole text with one choice.
std::string tuning_text(const Choice& choice, std::string_view comment);

}  // namespace tilecast::runtime
