// Which rows of the output a product has, and where each batch's lie.
#include <algorithm>

#include "runtime/gemm/product.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Batches;

// These three return the rows of the output that the kernel may touch.

std::int64_t describe_one_batch(const Product& product) {
  const NamedSlot activations = product.activations[TILECAST_SLOT_DATA];
  const NamedSlot output = product.output[TILECAST_SLOT_DATA];
  if (output->rows != activations->rows) {
    refuse("{} has shape {}, but needs the {} rows of {}", output.name(), output.shape_text(),
           activations->rows, activations.name());
  }
  return output->rows;
}

std::int64_t describe_host_batches(Product& product) {
  const std::int64_t tile_size = product.config.tile_size;
  std::int64_t tiles = 0;
  std::int64_t end = 0;
  for (std::uint32_t batch = 0; batch < product.arguments.batches; ++batch) {
    const std::int64_t rows = product.batch_rows[batch];
    if (rows < 0) refuse("batch_rows[{}] is {}, but must be at least 0", batch, rows);
    if (rows != 0) end = tiles * tile_size + rows;
    tiles += ceil_div(rows, tile_size);
  }
  const auto check_room = [&](NamedSlot data) {
    if (data->rows >= end) return;
    refuse(
        "{} has {} rows, but batch_rows needs {}, with each batch starting at a multiple of "
        "config.tile_size = {}",
        data.name(), data->rows, end, tile_size);
  };
  check_room(product.output[TILECAST_SLOT_DATA]);
  if (!product.spec.gemm.routed) check_room(product.activations[TILECAST_SLOT_DATA]);
  return end;
}

NamedSlot required_table(tilecast_tensor table, const char* name) {
  if (table == nullptr) {
    refuse("{} is not set, but with null batch_rows all four tables must be", name);
  }
  return data_of(table, name);
}

std::int64_t bind_tables(Product& product) {
  const Config& config = product.config;
  codegen::GemmArguments& arguments = product.arguments;
  const auto bind = [&](tilecast_tensor table, const char* name, std::int64_t length) {
    return product.bind_vector(required_table(table, name), TILECAST_DTYPE_INT32, length);
  };
  const NamedSlot batches = required_table(config.tile_batches, "config.tile_batches");
  const std::int64_t tiles = batches->elements();
  arguments.tile_batches = product.bind_vector(batches, TILECAST_DTYPE_INT32, tiles);
  arguments.tile_limits = bind(config.tile_limits, "config.tile_limits", tiles);
  arguments.live_tiles = bind(config.live_tiles, "config.live_tiles", 1);
  arguments.padded_rows = bind(config.padded_rows, "config.padded_rows", 1);

  std::int64_t rows = product.output[TILECAST_SLOT_DATA]->rows;
  if (!product.spec.gemm.routed) rows = std::min<std::int64_t>(rows, arguments.source_rows);
  return std::min(rows, std::min(tiles, rows) * config.tile_size);
}

void bind_route_map(Product& product) {
  const NamedSlot map = data_of(product.config.route_map, "config.route_map");
  if (map->elements() < product.arguments.rows) {
    refuse("{} has shape {}, but needs an entry for each of the output's {} usable rows",
           map.name(), map.shape_text(), product.arguments.rows);
  }
  product.arguments.route_map = product.bind_vector(map, TILECAST_DTYPE_INT32, map->elements());
}

}  // namespace

void bind_batches(Product& product, bool batched) {
  codegen::GemmArguments& arguments = product.arguments;
  codegen::Gemm& gemm = product.spec.gemm;
  if (!batched) {
    // Until a schedule is chosen, each row counts as a tile.
    arguments.tiles = arguments.rows = static_cast<std::uint32_t>(describe_one_batch(product));
    arguments.tile_size = 1;
    return;
  }
  gemm.batches = product.batch_rows != nullptr ? Batches::host : Batches::device;
  gemm.routed = product.config.route_map != nullptr;
  const std::int64_t rows =
      gemm.batches == Batches::host ? describe_host_batches(product) : bind_tables(product);
  arguments.rows = static_cast<std::uint32_t>(rows);
  arguments.tile_size = static_cast<std::uint32_t>(product.config.tile_size);
  arguments.tiles = static_cast<std::uint32_t>(ceil_div(rows, product.config.tile_size));
  if (gemm.routed) bind_route_map(product);
}

}  // namespace tilecast::runtime
