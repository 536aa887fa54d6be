#include "codegen/user/plain_text.h"

namespace tilecast::codegen {

std::string plain_text(std::string_view text) {
  const auto skip = [&](std::string_view prefix) {
    if (text.starts_with(prefix)) text.remove_prefix(prefix.size());
  };
  skip("\xEF\xBB\xBF");
  std::string plain;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    // MLIR does not always see a comment inside a type's brackets.
    const std::string_view code = line.substr(0, line.find("//"));
    // Editors drop these spaces, which must not make it another program.
    plain += code.substr(0, code.find_last_not_of(" \t") + 1);
    plain += '\n';
    skip(line);
    skip("\r");
    skip("\n");
  }
  return plain;
}

}  // namespace tilecast::codegen
