// The one parameter of a GEMM kernel, and what the host derives from it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "codegen/spec/arguments.h"
#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

using std::uint32_t;
using std::uint64_t;

/// The most rows of a GEMM that quantizes or routes them, and the most experts that it routes to.
inline constexpr std::int64_t max_few_tokens = 8;
inline constexpr std::int64_t max_few_experts = 512;

/// Kernels without Batches::host declare it as 1, and so take less of the parameter.
inline constexpr uint32_t max_host_batches = 512;

// A GEMM also has the operands `output`, `scale_inv`, `scale` and `amax` of a quantizer, and for
// its epilogue `epsilon`, `alpha` and `limit`. The address of one that is absent is 0.
// clang-format off
namespace operands {
// The experts of `weights` are n rows apart. Their scales of 128x128 blocks are n / 128 rows apart,
// rounded up, those of MX and NVFP4 `scale_batch_rows`, and repacked ones a pitch.
inline constexpr Operand activations{0, "activations"}, weights{5, "weights"},
    activation_scales{6, "activation_scales"}, weight_scales{7, "weight_scales"};
// Routing writes these tables.
inline constexpr Operand route_map{8, "route_map"}, tile_batches{9, "tile_batches"},
    tile_limits{10, "tile_limits"}, live_tiles{11, "live_tiles"}, padded_rows{12, "padded_rows"};
// Batches::few has these in their place. The `choices` are ids or logits, and with logits the
// `routing_weights` are the scores' bias. `arrivals` has a counter for each tile of columns.
inline constexpr Operand choices{8, "choices"}, routing_weights{9, "routing_weights"},
    arrivals{10, "arrivals"}, combined{11, "combined"};
// Vectors.
inline constexpr Operand token_scales{13, "token_scales"}, channel_scales{14, "channel_scales"},
    bias{15, "bias"};
// An FP32 for each expert; a pitch of 0 gives all the same.
inline constexpr Operand activation_scale{16, "activation_scale"}, weight_scale{17, "weight_scale"},
    swiglu_limit{18, "swiglu_limit"}, gate_scale{19, "gate_scale"}, swiglu_alpha{20, "swiglu_alpha"},
    swiglu_beta{21, "swiglu_beta"}, result_scale{22, "result_scale"};
// An f32 that multiplies the activations' and the weights' scale.
inline constexpr Operand input_factor{24, "input_factor"};
}  // namespace operands

/// A user's epilogue has its views, and then its scalars, where an activation's numbers would be,
/// and in the operands that are left.
inline constexpr std::array<Operand, 11> epilogue_operands{
    {{18}, {19}, {20}, {21}, {25}, {26}, {27}, {28}, {29}, {30}, {31}}};

// Declares types, and keeps their text for the kernels, so that the two cannot disagree.
#define TILECAST_SHARED_WITH_KERNELS(name, ...) \
  __VA_ARGS__ inline constexpr std::string_view name = #__VA_ARGS__

// tilecast/config.h explains these. `experts` and `top_k` do not count the shared ones.
TILECAST_SHARED_WITH_KERNELS(router_source,
  struct Router {
    uint32_t experts, top_k, shared_experts, gates_shared, sigmoid, renormalizes, groups, top_groups;
    float scale;
  };
);

// NOLINTBEGIN(modernize-avoid-c-arrays): kernels have no std::array.
TILECAST_SHARED_WITH_KERNELS(gemm_types_source,
  struct alignas(64) TensorMap { uint64_t words[16]; };

  /// Entries in memory, such as the rows of a matrix. Pitches are in bytes.
  struct Strided { uint64_t address; uint64_t pitch; };

  struct GemmSizes {
    uint32_t rows;         // Of the output, or along k of each batch's. Tables may use fewer.
    uint32_t source_rows;  // Of the activations.
    uint32_t width;        // Of the output.
    uint32_t n;
    uint32_t k_bytes;      // Those of a row of the activations that are summed.
    uint32_t batches;      // In this launch.
    uint32_t first_batch;  // These two are 0, except in later launches of Batches::host.
    uint32_t first_tile;
    uint32_t tiles;        // Of `tile_size` rows, in this launch; with Batches::device, a bound.
    uint32_t tile_size;    // With Batches::one, the schedule's tokens.
    uint32_t up_row;       // The weights' rows for column 0 of the output; 0 unless it is gated.
    uint32_t gate_row;
    uint32_t scale_batch_rows;
    uint32_t scale_tile_rows;  // Of MX and NVFP4 scales: 1 if they are not swizzled, or 8 or 128.
    // Whether the pitch of such column-major scales is that of the rows in use.
    uint32_t activation_scales_follow;
    uint32_t output_scales_follow;
    // Whether the word after `live_tiles` is a counter at 0, from which blocks may claim their tiles.
    uint32_t has_claims;
    uint32_t padding_columns;  // The output's last, with Gemm::padded_n.
    float activation_epsilon;  // With Gemm::quantizes.
    // These four are for Batches::few.
    uint32_t tokens;
    uint32_t slots;  // Of a token.
    uint32_t first_expert;
    Router router;
    // From an FP32 scale to that of the next 128 of k.
    uint64_t activation_block_pitch;
    uint64_t weight_block_pitch;
  };
);
// clang-format on
// NOLINTEND(modernize-avoid-c-arrays)

struct GemmArguments : GemmSizes {
  std::array<Strided, max_operands> operands;
  std::array<TensorMap, 3> maps;  ///< Of the activations, the weights and the output.
  /// The row of the output where each expert's real rows end. An empty expert repeats the entry
  /// before it, or as the launch's first has the row where the launch starts.
  std::array<uint32_t, max_host_batches> batch_ends;
};

/// The same for kernels, where each operand is a field.
std::string gemm_arguments_source(const Gemm& gemm);
std::string gemm_operand_name(std::size_t operand);

/// What a TensorMap is encoded from: an array of bytes, innermost axis first, that is copied in
/// boxes 64 or 128 bytes wide, with the swizzle of that width. What lies outside it reads as zeros,
/// and is not written.
struct TensorMapShape {
  uint64_t address = 0;
  uint32_t rank = 2;
  std::array<uint32_t, 4> box{1, 1, 1, 1};
  std::array<uint64_t, 4> extents{1, 1, 1, 1};
  std::array<uint64_t, 4> pitches{1, 0, 0, 0};
};

/// The maps that a kernel uses, in the order of GemmArguments.
using GemmMaps = std::array<std::optional<TensorMapShape>, 3>;

struct GemmLaunch {
  std::int64_t blocks = 0;
  GemmMaps maps;
};

/// Of the output, for a spec that has its schedule.
std::int64_t count_tiles(const KernelSpec& spec, const GemmSizes& sizes);

/// For a spec that has its schedule, and arguments that are complete but for the maps. Allocates
/// nothing.
GemmLaunch plan_gemm_launch(const KernelSpec& spec, const GemmArguments& arguments, int sm_count);

}  // namespace tilecast::codegen
