// How a row count bears on a spec, for calls and for the manifests that list them.
#pragma once

#include <cstdint>

namespace tilecast::runtime {

/// The largest `pad` that a view of a user's program can have.
inline constexpr std::int64_t max_view_padding = 128;

/// Few steps, so that few kernels serve all row counts. E2M1 is `paired`.
constexpr std::uint8_t stepped_row_align(std::uint8_t align, bool paired) {
  const std::uint8_t least = paired ? 2 : 1;
  return align == 16 ? 16 : align >= 4 ? 4 : least;
}

}  // namespace tilecast::runtime
