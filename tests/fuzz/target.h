// What each fuzz target defines.
#pragma once

#include <string>
#include <string_view>

#include "runtime/support/files.h"

namespace tilecast::fuzz {

/// Says whether the parser accepted `input`. Any exception but the parser's refusal is a finding.
bool accepts(std::string_view input);

/// Makes it a finding if `holds` is false.
void require(bool holds, const char* promise);

/// Puts the first line of a cache entry, with its checksum, before `body`.
inline std::string sealed_entry(std::string_view body) {
  return "tilecast-kernel 1 " + runtime::hash_text(body) + '\n' + std::string(body);
}

}  // namespace tilecast::fuzz
