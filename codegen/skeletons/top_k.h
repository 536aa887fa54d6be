// The kernel that gives tokens their experts and routing weights, from a router's logits.
#pragma once

#include <string>

#include "codegen/codegen.h"
#include "codegen/skeletons/gemm/arguments.h"

namespace tilecast::codegen {

/// A lane has its share of a token's logits in registers.
inline constexpr std::int64_t max_router_experts = 1024;
/// A lane has a group's score.
inline constexpr std::int64_t max_expert_groups = 32;
/// A block has a warp for each.
inline constexpr std::int64_t top_k_block_tokens = 4;

// Its domain has a row for each token.
// clang-format off
namespace operands {
inline constexpr Operand logits{0, "logits"}, score_bias{1, "score_bias"},
    chosen_ids{2, "ids"}, chosen_weights{3, "weights"};
/// The first of the words of a Router.
inline constexpr Operand router_words{16, "router"};
}  // namespace operands
// clang-format on

inline constexpr std::size_t router_word_count = sizeof(Router) / sizeof(std::uint32_t);

/// What the templates that choose experts are written in terms of.
std::string router_constants(const Moe& moe);

/// Takes a route spec from logits. Lacks the primitives.
GeneratedKernel top_k_kernel(const KernelSpec& spec);

}  // namespace tilecast::codegen
