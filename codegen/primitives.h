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

/// A main loop, such as "loops/hopper", or a work template, such as "work/dense". `decodes` is for
/// weights that a decode program reads.
std::string_view gemm_template(std::string_view name, bool decodes);

/// Defines `run_block` for the kernel that writes a grouped GEMM's tables.
std::string_view route_body();

}  // namespace tilecast::codegen
