#include <fmt/ranges.h>

#include <charconv>
#include <string>

#include "codegen/spec/spec_text.h"
#include "runtime/pack/pack.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {

codegen::Target parse_card_target(std::string_view text) {
  std::string word = fmt::to_string(fmt::join(codegen::words_of(text), ""));
  std::erase_if(word, [](char c) { return c == '_' || c == '.'; });
  if (word == "emulator") return codegen::Target::emulator();
  std::uint8_t sm = 0;
  const char* digits = word.c_str() + (word.starts_with("sm") ? 2 : 0);
  const std::string_view suffix = std::from_chars(digits, word.c_str() + word.size(), sm).ptr;
  if (sm != 0 && suffix == "f") {
    refuse("the target '{}' is a family, but each card takes its own kernels; name each, as sm_{}",
           text, sm);
  }
  if (sm < codegen::Target::oldest_sm || !(suffix.empty() || suffix == "a")) {
    refuse("the target is '{:.64}', but must be emulator, or a GPU from sm_80 on, such as sm_90a",
           text);
  }
  return {sm, sm == 90 ? 'a' : '\0'};
}

}  // namespace tilecast::runtime
