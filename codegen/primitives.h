// The device primitives, rendered from templates/ at build time.
#pragma once

#include <span>
#include <string_view>

namespace tilecast::codegen {

struct Primitive {
  std::string_view name;
  std::string_view cuda;
  std::string_view host;  ///< The emulator's version.
};

/// Each comes after those that it uses.
std::span<const Primitive> primitives();

}  // namespace tilecast::codegen
