#include "codegen/skeletons/route.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "codegen/primitives.h"
#include "codegen/skeletons/top_k.h"
#include "codegen/spec/rules.h"
#include "codegen/spec/words.h"

namespace tilecast::codegen {

std::uint16_t expert_room(std::int64_t experts) {
  constexpr std::uint16_t least = 128;
  return std::bit_ceil(std::max(static_cast<std::uint16_t>(experts), least));
}

KernelSpec resolve_route(const KernelSpec& spec) {
  const Moe& moe = spec.moe;
  require(moe.experts <= max_experts, "experts must be at most 4096");
  require(moe.source == RouteSource::ids || moe.step == RouteStep::whole,
          "only from=ids has steps");
  KernelSpec resolved;
  resolved.operation = Operation::route;
  resolved.target = spec.target;
  resolved.moe = {.experts = expert_room(moe.experts),
                  .source = moe.source,
                  .step = moe.step,
                  .int64 = moe.int64};
  if (moe.source == RouteSource::logits) {
    require(moe.experts <= max_router_experts, "with from=logits, experts must be at most 1024");
    require(is_plain(moe.weights), "in must be fp32, fp16 or bf16");
    resolved.moe.weights = moe.weights;
  }
  return resolved;
}

GeneratedKernel route_kernel(const KernelSpec& spec) {
  const Moe& moe = spec.moe;
  if (moe.source == RouteSource::logits) return top_k_kernel(spec);
  LaunchDescription launch;
  launch.entry =
      moe.step == RouteStep::whole ? "tilecast_route" : "tilecast_route_" + show(moe.step);
  launch.threads = route_threads(moe.experts);
  const std::uint32_t warps = launch.threads / 32;
  const std::uint32_t pitch = moe.experts + 4;  // Skipped ids are counted after the last expert.
  launch.shared_bytes = sizeof(uint32_t) * (warps + 2) * pitch + warps * sizeof(uint64_t);
  std::vector<std::string> declarations;
  std::vector<const char*> names;
  const auto add = [&](const char* type, std::initializer_list<Operand> all) {
    for (const Operand operand : all) {
      launch.parameters.push_back(value_argument(operand));
      declarations.push_back(fmt::format("{} {}", type, names.emplace_back(operand.name)));
    }
  };
  using namespace operands;
  add("uint64_t", {source, block_counts, inverse_map, route_map, tile_batches, tile_limits,
                   live_tiles, padded_rows});
  add("uint32_t", {ids, top_k, run, first_expert, experts, tile_size, tiles, has_claims});
  constexpr std::string_view layout = R"(constexpr uint32_t threads = {0};
constexpr uint32_t room = {1};
constexpr uint32_t pitch = {10};
constexpr uint32_t entry_bytes = {2};
constexpr bool from_ids = {3};
constexpr bool from_offsets = {4};
constexpr bool only_counts = {5};
constexpr bool was_counted = {6};

struct RouteArguments {{
  {7};
}};
{8}
extern "C" __global__ __launch_bounds__({0}) void {9}({11}) {{
  run_block({{{12}}});
}}
)";
  return {fmt::format(layout, launch.threads, moe.experts, moe.int64 ? 8 : 4,
                      moe.source == RouteSource::ids, moe.source == RouteSource::offsets,
                      moe.step == RouteStep::count, moe.step == RouteStep::place,
                      fmt::join(declarations, ";\n  "), route_body(), launch.entry, pitch,
                      fmt::join(declarations, ", "), fmt::join(names, ", ")),
          launch, true};
}

}  // namespace tilecast::codegen
