// What is checked before MLIR's parser, which trusts its input, sees a program.
#pragma once

#include "codegen/user/user_program.h"

namespace tilecast::codegen {

/// Throws the SpecError for a mistake in a program.
[[noreturn]] void reject_at(TextPlace place, std::string_view reason);

/// `text` with no byte order mark or comments, and with "\n" at the ends of lines. Rejects all that
/// could make the parser, or the printing of an error, recurse deeply, run long or take much
/// memory.
std::string screened_text(std::string_view text);

/// The name, such as "%x", that starts at `place` in a screened text.
std::string name_at(std::string_view text, TextPlace place);

}  // namespace tilecast::codegen
