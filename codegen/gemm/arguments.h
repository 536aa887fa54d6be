// The one parameter of a GEMM kernel, and what the host derives from it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "codegen/spec/kernel_spec.h"

namespace tilecast::codegen {

using std::uint32_t;
using std::uint64_t;

/// Kernels without Batches::host declare it as 1, and so take less of the parameter.
inline constexpr uint32_t max_host_batches = 512;

// Declares types, and keeps their text for the kernels, so that the two cannot disagree.
#define TILECAST_SHARED_WITH_KERNELS(name, ...) \
  __VA_ARGS__ inline constexpr std::string_view name = #__VA_ARGS__

// Addresses of what is absent are 0. Pitches are in bytes.
// NOLINTBEGIN(modernize-avoid-c-arrays): kernels have no std::array.
// clang-format off
TILECAST_SHARED_WITH_KERNELS(gemm_arguments_source,
  struct alignas(64) TensorMap { uint64_t words[16]; };

  /// Entries in memory, such as the rows of a matrix or the numbers of the batches.
  struct Strided { uint64_t address; uint64_t pitch; };

  /// FP32 scales for each 128 of k. With `follows`, the block pitch is the padded rows' bytes.
  struct BlockScales { uint64_t address; uint64_t row_pitch; uint64_t block_pitch; uint32_t follows; };

  struct GemmArguments {
    TensorMap activation_map;
    TensorMap weight_map;
    TensorMap output_map;

    uint32_t rows;         // Of the output; dynamic batches may use fewer.
    uint32_t source_rows;  // Of the activations.
    uint32_t width;        // Of the output.
    uint32_t n;
    uint32_t k_bytes;      // In a row of the activations.
    uint32_t batches;      // In this launch.
    uint32_t first_batch;  // These two are 0, except in later launches of Batches::host.
    uint32_t first_tile;
    uint32_t tiles;        // Of `tile_size` rows, in this launch; with Batches::device, a bound.
    uint32_t tile_size;    // With Batches::one, the schedule's tokens.
    uint32_t up_row;       // The weights' rows for column 0 of the output; 0 without SwiGLU.
    uint32_t gate_row;

    Strided activations;
    Strided weights;       // Batches are n rows apart.
    Strided output;
    BlockScales activation_scales;
    /// Of 128x128 blocks, whose batches are n / 128 rows apart, rounded up; or of MX or NVFP4, which
    /// have only an address, a row pitch, and the next two.
    BlockScales weight_scales;
    uint32_t scale_batch_rows;  // From one batch's scales to the next's.
    uint32_t scale_tile_rows;   // 1 if they are not swizzled, or 8 or 128.
    /// The inverse scales that the output's recipe has: the pitch is that of its view.
    Strided scale_inv;
    uint32_t scale_inv_follows;

    uint64_t route_map;
    uint64_t tile_batches;
    uint64_t tile_limits;
    uint64_t live_tiles;
    uint64_t padded_rows;

    Strided token_scales;
    uint64_t channel_scales;
    uint64_t bias;
    // An FP32 for each batch; a pitch of 0 gives all the same.
    Strided activation_scale;
    Strided weight_scale;
    Strided limit;
    Strided gate_scale;
    Strided alpha;
    Strided beta;
    Strided result_scale;
    float input_factor;  // Multiplies the activations' and the weights' scale.
    uint64_t scale;      // Of a per-tensor output.
    uint64_t amax;       // Of an NVFP4 output.
    float epsilon;

    /// The row of the output where each batch's real rows end. An empty batch repeats the entry
    /// before it, or as the launch's first has the row where the launch starts.
    uint32_t batch_ends[max_host_batches];
  };
);
// clang-format on
// NOLINTEND(modernize-avoid-c-arrays)

#undef TILECAST_SHARED_WITH_KERNELS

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

/// The maps that a kernel uses, in the order of the fields of GemmArguments.
using GemmMaps = std::array<std::optional<TensorMapShape>, 3>;

struct GemmLaunch {
  std::int64_t blocks = 0;
  GemmMaps maps;
};

/// For a spec that has its schedule, and arguments that are complete but for the maps. Allocates
/// nothing.
GemmLaunch plan_gemm_launch(const KernelSpec& spec, const GemmArguments& arguments, int sm_count);

}  // namespace tilecast::codegen
