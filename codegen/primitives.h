// The device primitives, the GEMM main loops and routing, rendered from templates/ at build time.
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

/// Each defines `run_block`, and is the same for every target. `expands` is for MX and NVFP4
/// weights.
std::string_view hopper_main_loop(bool expands);
std::string_view portable_main_loop(bool expands);

/// Likewise, for the kernel that writes a batched product's tables.
std::string_view route_body();

}  // namespace tilecast::codegen
