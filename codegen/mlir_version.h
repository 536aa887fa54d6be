// Which MLIR, if any, the library was built with.
#pragma once

#include <stdexcept>
#include <string_view>

namespace tilecast::codegen {

/// Empty in a pack-only library.
std::string_view mlir_version();

inline bool has_generator() { return !mlir_version().empty(); }

/// What a pack-only library throws from all that needs MLIR.
struct NoGenerator : std::runtime_error {
  NoGenerator()
      : runtime_error(
            "this is the pack-only library, which cannot make kernels or packs; use the full "
            "library for this") {}
};

}  // namespace tilecast::codegen
