// The stored form of a compiled kernel:
//
//   tilecast-kernel 1 CHECKSUM\n     the format's version, and a hash of all that follows
//   [KEY, [LAUNCH DESCRIPTION]]\n    JSON
//   BINARY
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "codegen/codegen.h"

namespace tilecast::runtime {

struct CompiledKernel {
  codegen::LaunchDescription launch;
  std::string binary;
};

std::string encode_entry(const std::string& key, const CompiledKernel& kernel);

/// Nothing if `bytes` are damaged, of another version, or stored under another key.
std::optional<CompiledKernel> decode_entry(const std::string& key, std::string_view bytes);

}  // namespace tilecast::runtime
