#include "codegen/skeletons/top_k.h"

#include <fmt/format.h>

#include "codegen/dialect/layout.h"
#include "codegen/primitives.h"
#include "codegen/spec/words.h"

namespace tilecast::codegen {

std::string router_constants(const Moe& moe) {
  return fmt::format(
      "constexpr uint32_t room = {}, id_bytes = {};\nconstexpr bool from_logits = {};\n"
      "typedef {}_numbers RouterNumbers;\n",
      moe.experts, moe.int64 ? 8 : 4, moe.source == RouteSource::logits, show(moe.weights));
}

GeneratedKernel top_k_kernel(const KernelSpec& spec) {
  LaunchDescription launch;
  launch.entry = "tilecast_top_k";
  launch.threads = top_k_block_tokens * tile::warp_size;
  launch.tile_rows = top_k_block_tokens;
  launch.parameters = {rows_argument};
  std::string declarations = "uint32_t tokens";
  for (const Operand view :
       {operands::logits, operands::score_bias, operands::chosen_ids, operands::chosen_weights}) {
    launch.parameters.push_back(value_argument(view));
    launch.parameters.push_back(pitch_argument(view));
    declarations += fmt::format(", uint64_t {0}, uint64_t {0}_pitch", view.name);
  }
  std::string words;
  for (std::size_t i = 0; i < router_word_count; ++i) {
    const bool is_scale = i * sizeof(std::uint32_t) == offsetof(Router, scale);
    launch.parameters.push_back(value_argument(operands::router_words + i));
    declarations += fmt::format(", {} word{}", is_scale ? "float" : "uint32_t", i);
    words += fmt::format("word{}, ", i);
  }
  constexpr std::string_view layout = R"({0}{1}
{2}
extern "C" __global__ __launch_bounds__({3}) void {4}({5}) {{
  const uint64_t token = (uint64_t)block_index() * {7} + thread_index() / 32;
  write_choices({{{6}}}, token < tokens, logits + token * logits_pitch, score_bias, ids + token * ids_pitch, weights + token * weights_pitch);
}}
)";
  return {fmt::format(layout, router_constants(spec.moe), router_source, top_k_body(),
                      launch.threads, launch.entry, declarations, words, top_k_block_tokens),
          launch, true};
}

}  // namespace tilecast::codegen
