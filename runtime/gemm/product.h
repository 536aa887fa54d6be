// A matrix product on its way to a launch.
#pragma once

#include <cstdint>
#include <optional>

#include "codegen/gemm/arguments.h"
#include "codegen/spec/rounding.h"
#include "runtime/ops/job.h"
#include "runtime/tensor/config.h"

namespace tilecast::runtime {

struct Kernel;

/// What describes batches on the device. Those that are not set have a null `slot`.
struct Tables {
  NamedSlot route_map;
  NamedSlot tile_batches;
  NamedSlot tile_limits;
  NamedSlot live_tiles;
  NamedSlot padded_rows;
};

/// Refuses a config that lacks one of the four tables; `reason` says why they are needed.
Tables tables_of(const Config& config, const char* reason);

/// Refuses a route map that has not just an entry for each row of each tile. Its length is all that
/// shows which tile size the tables were written for.
void check_route_map(const Tables& tables, std::int64_t tile_size);

/// The arguments that all the calls of tilecast/gemm.h take.
struct ProductRequest {
  NamedTensor activations;
  NamedTensor weights;
  NamedTensor output;
  const std::int32_t* batch_rows;
  const Config& config;
  /// If not null, takes the place of the config's.
  const Tables* tables = nullptr;
};

/// So that a row's number, a tile past the end included, fits in 31 bits.
inline constexpr std::int64_t max_product_rows = (std::int64_t{1} << 31) - 257;

/// Of all batches, and of their scales with padding.
inline constexpr std::int64_t max_weight_rows = (std::int64_t{1} << 31) - 1;

/// The elements along each side of a block that shares a scale.
inline constexpr std::int64_t scale_block_size = 128;

using codegen::ceil_div;

/// Whether the tensor is MX or NVFP4.
inline bool has_byte_scales(NamedTensor tensor) { return tensor->recipe >= TILECAST_RECIPE_MXFP8; }

/// The part of a workspace that MX or NVFP4 activations take as BF16.
std::size_t dequantized_bytes(std::int64_t rows, std::int64_t k);

/// Allocates nothing, and looks at no address: `call.device()` checks them all.
struct Product : ProductRequest {
  /// Refuses a bad request. Leaves the target, the schedule and what follows from it open.
  Product(const ProductRequest& request, bool batched);

  [[nodiscard]] bool empty() const { return arguments.rows == 0 || arguments.source_rows == 0; }

  /// Has a dense slot, whose shape is checked already, checked with the others for overlaps.
  /// Returns its address.
  std::uint64_t bind_dense(NamedSlot slot, Access access = Access::read);

  /// The same for a slot that must be a vector.
  std::uint64_t bind_vector(NamedSlot slot, tilecast_dtype dtype, std::int64_t count,
                            Access access = Access::read);

  /// The same for an FP32 for each batch, or one for all.
  codegen::Strided bind_per_batch(NamedSlot slot);

  /// What a caller must supply, at any address.
  [[nodiscard]] std::size_t workspace_size() const;

  /// Gives the dequantization, if there is one, dequantized_bytes() to write its result to.
  void place_dequantized(const void* memory);

  /// Counts all the batches and tiles, however many launches they take.
  codegen::GemmArguments arguments;
  codegen::KernelSpec spec;
  Call call;
  /// Of MX or NVFP4 activations, to run just before. `call` has its slots too.
  std::optional<Job> dequantization;
};

// The steps of the constructor, in order.
void bind_operands(Product& product, bool batched);
void bind_output(Product& product);
void bind_batches(Product& product, bool batched);
void bind_operand_scales(Product& product);
void bind_output_scales(Product& product);
void bind_epilogue(Product& product);
void plan_dequantization(Product& product);

// What the two steps for scales do for MX and NVFP4.
void bind_expanded_scales(Product& product);
void bind_byte_output_scales(Product& product);

/// `instead` is the slot that can give the output's scale.
void check_no_current_scaling(const Config& config, NamedSlot instead);

/// Enqueues a product that has its schedule, and is not empty, but not its dequantization.
void launch(Product& product, Device& device, const Kernel& kernel, tilecast_stream stream);

/// Chooses the kernels and enqueues them.
void launch(Product& product, tilecast_stream stream);

}  // namespace tilecast::runtime
