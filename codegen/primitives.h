// The device primitives, the GEMM main loops and routing, rendered from templates/ at build time.
#pragma once

#include <span>
#include <string_view>

namespace tilecast::codegen {

struct Primitive {
  std::string_view name;
  std::string_view cuda;
  std::string_view ampere;  ///< For the cards before sm_89.
  std::string_view host;    ///< The emulator's version.
};

/// Each comes after those that it uses.
std::span<const Primitive> primitives();

/// A main loop, such as "loops/hopper", or a work template, such as "work/dense". `weights` is
/// "native" if MMAs take them as they are, or else their order: "standard" or "repacked".
std::string_view gemm_template(std::string_view name, std::string_view weights, bool fed = false);

/// Defines `run_block` for the kernel that writes a grouped GEMM's tables.
std::string_view route_body();
/// Likewise for the one that chooses tokens' experts.
std::string_view top_k_body();
/// Likewise for the one that repacks weights.
std::string_view repack_body();

}  // namespace tilecast::codegen
