// The parts of the parser of specs, for texts that extend their lines.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

inline constexpr std::size_t max_line_bytes = 4096;

/// Throws the SpecError "FIELD is 'TEXT', but must be EXPECTED".
[[noreturn]] void reject(std::string_view field, std::string_view text,
                         const std::string& expected);

/// Keeps empty parts.
std::vector<std::string_view> split(std::string_view text, std::string_view separators);

/// In lower case. Splits at white space, except beside '=', ',' or '.'.
std::vector<std::string> words_of(std::string_view line);

/// From the words of a line, at least one, to a spec that is neither checked nor resolved.
KernelSpec read_spec(std::span<const std::string> words);

Target read_target(std::string_view text);
/// Throws SpecError unless all of `text` is a number from `least` to `most`.
std::int64_t read_count(std::string_view field, std::string_view text, std::int64_t least,
                        std::int64_t most);

}  // namespace tilecast::codegen
