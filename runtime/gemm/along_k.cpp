// A GEMM that is grouped along k.
#include "runtime/gemm/gemm_call.h"
#include "runtime/gemm/programs.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

constexpr const char* along_k = "config.grouped_along_k";

/// Nothing may belong to a row or a column of the output, as each batch has its own.
void check_plain_sums(const GemmCall& gemm) {
  const Config& config = gemm.config;
  for (const auto& [given, what] :
       {std::pair{gemm.spec.gemm.expands(), "weights in another format than the activations"},
        {gemm.activations->recipe == TILECAST_RECIPE_PER_ROW ||
             gemm.weights->recipe == TILECAST_RECIPE_PER_ROW,
         "per-row scales, which span the batches; use blocks of 1x128"},
        {is_quantized(gemm.spec.output), "a quantized output"},
        {gemm.spec.gemm.activation != codegen::Activation::none, "an activation"},
        {epilogue_of(config) != nullptr, "an epilogue"},
        {config.bias != nullptr, "config.bias"},
        {config.token_scales != nullptr, "config.token_scales"},
        {config.channel_scales != nullptr, "config.channel_scales"}}) {
    if (given) fail(TILECAST_ERROR_UNSUPPORTED, "{} cannot go with {}", along_k, what);
  }
}

}  // namespace

void bind_batches_along_k(GemmCall& gemm) {
  check_plain_sums(gemm);
  const Config& config = gemm.config;
  const NamedSlot activations = gemm.activations[TILECAST_SLOT_DATA];
  const NamedSlot output = gemm.output[TILECAST_SLOT_DATA];
  const std::int64_t m = gemm.sizes.source_rows;
  if (m % 16 != 0) {
    refuse("{} has {} rows, but {} needs a multiple of 16", activations.name(), m, along_k);
  }
  if (output->shape.size() != 3 || output->shape[1] != m) {
    refuse("{} has shape {}, but {} needs [batches, {}, {}]", output.name(), output.shape_text(),
           along_k, m, gemm.sizes.n);
  }
  if (config.tile_size % scale_block_size != 0) {
    refuse("config.tile_size is {}, but {} needs 128 or 256", config.tile_size, along_k);
  }
  const Tables tables = tables_of(config, "with config.grouped_along_k");
  const std::int64_t tiles = tables.tile_batches->elements();
  if (gemm.sizes.k_bytes != bytes_of(dtype_of(gemm.spec.input), tiles * config.tile_size)) {
    refuse("{} has shape {}, but needs config.tile_size = {} of k for each of the {} tiles of {}",
           activations.name(), activations.shape_text(), config.tile_size, tiles,
           tables.tile_batches.name());
  }
  gemm.bind_vector(operands::tile_batches, tables.tile_batches, TILECAST_DTYPE_INT32, tiles);
  gemm.bind_vector(operands::live_tiles, tables.live_tiles, TILECAST_DTYPE_INT32, 1);
  gemm.spec.gemm.batches = codegen::Batches::along_k;
  codegen::GemmSizes& sizes = gemm.sizes;
  sizes.batches = static_cast<std::uint32_t>(output->shape[0]);
  sizes.rows = sizes.batches == 0 ? 0 : sizes.source_rows;
  sizes.tiles = static_cast<std::uint32_t>(tiles);
  sizes.tile_size = static_cast<std::uint32_t>(config.tile_size);
}

}  // namespace tilecast::runtime
