// A matrix product on its way to a launch.
#pragma once

#include <cstdint>

#include "codegen/gemm/arguments.h"
#include "runtime/ops/call.h"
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

/// The elements along each side of a block that shares a scale.
inline constexpr std::int64_t scale_block_size = 128;

constexpr std::int64_t ceil_div(std::int64_t value, std::int64_t unit) {
  return (value + unit - 1) / unit;
}

/// Allocates nothing, and looks at no address: `call.device()` checks them all.
struct Product : ProductRequest {
  /// Refuses a bad request. Leaves the target, the schedule and what follows from it open.
  Product(const ProductRequest& request, bool batched);

  [[nodiscard]] bool empty() const { return arguments.rows == 0 || arguments.source_rows == 0; }

  /// Has `count` adjacent elements checked with the other slots, and returns their address.
  std::uint64_t bind_vector(NamedSlot slot, tilecast_dtype dtype, std::int64_t count,
                            Access access = Access::read);

  /// The same for an FP32 for each batch, or one for all.
  codegen::Strided bind_per_batch(NamedSlot slot);

  /// Counts all the batches and tiles, however many launches they take.
  codegen::GemmArguments arguments;
  codegen::KernelSpec spec;
  Call call;
};

// The steps of the constructor, in order.
void bind_operands(Product& product, bool batched);
void bind_output(Product& product);
void bind_batches(Product& product, bool batched);
void bind_operand_scales(Product& product);
void bind_output_scales(Product& product);
void bind_epilogue(Product& product);

/// Enqueues a product that has its schedule, and is not empty.
void launch(Product& product, Device& device, const Kernel& kernel, tilecast_stream stream);

/// Chooses the kernel and enqueues it.
void launch(Product& product, tilecast_stream stream);

}  // namespace tilecast::runtime
