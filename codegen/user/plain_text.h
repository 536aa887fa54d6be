// The form of a program's text that is hashed and parsed. Needs no MLIR.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace tilecast::codegen {

inline constexpr std::size_t max_program_bytes = std::size_t{256} * 1024;

/// `text` with no byte order mark or comments, and with "\n" at the ends of lines.
std::string plain_text(std::string_view text);

}  // namespace tilecast::codegen
