// Which rows of the output a GEMM has, and where each batch's lie.
#include "runtime/gemm/gemm_call.h"
#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::Batches;

// These three return the rows of the output that the kernel may touch.

std::int64_t describe_one_batch(const GemmCall& gemm) {
  const NamedSlot activations = gemm.activations[TILECAST_SLOT_DATA];
  const NamedSlot output = gemm.output[TILECAST_SLOT_DATA];
  if (output->rows != gemm.sizes.source_rows) {
    refuse("{} has shape {}, but needs the {} rows of {}", output.name(), output.shape_text(),
           gemm.sizes.source_rows, activations.name());
  }
  if (!gemm.spec.gemm.transposed_activations) check_same_row_axes(output, activations);
  return output->rows;
}

std::int64_t describe_host_batches(GemmCall& gemm) {
  const std::int64_t tile_size = gemm.config.tile_size;
  std::int64_t tiles = 0;
  std::int64_t end = 0;
  for (std::uint32_t batch = 0; batch < gemm.sizes.batches; ++batch) {
    const std::int64_t rows = gemm.batch_rows[batch];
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
  check_room(gemm.output[TILECAST_SLOT_DATA]);
  if (!gemm.spec.gemm.routed) check_room(gemm.activations[TILECAST_SLOT_DATA]);
  return end;
}

std::int64_t bind_tables(GemmCall& gemm) {
  const Config& config = gemm.config;
  const Tables tables =
      gemm.tables != nullptr ? *gemm.tables : tables_of(config, "with null batch_rows");
  const auto bind = [&](codegen::Operand operand, NamedSlot table, std::int64_t length) {
    gemm.bind_vector(operand, table, TILECAST_DTYPE_INT32, length);
  };
  const std::int64_t tiles = tables.tile_batches->elements();
  bind(operands::tile_batches, tables.tile_batches, tiles);
  bind(operands::tile_limits, tables.tile_limits, tiles);
  bind(operands::live_tiles, tables.live_tiles, tables.live_tiles_length());
  bind(operands::padded_rows, tables.padded_rows, 1);

  const NamedSlot output = gemm.output[TILECAST_SLOT_DATA];
  if (output->rows == 0) return 0;
  const auto check_room = [&](NamedSlot data, const char* hint) {
    if (data->rows / config.tile_size >= tiles) return;
    refuse("{} has {} rows, but needs config.tile_size = {} for each of the {} tiles of {}{}",
           data.name(), data->rows, config.tile_size, tiles, tables.tile_batches.name(), hint);
  };
  check_room(output, "");
  if (gemm.spec.gemm.routed) {
    check_route_map(tables, config.tile_size);
  } else {
    check_room(gemm.activations[TILECAST_SLOT_DATA], "; to gather tokens, set config.route_map");
  }
  return tiles * config.tile_size;
}

NamedSlot route_map_of(const Config& config) {
  return config.route_map != nullptr ? data_of(config.route_map, "config.route_map") : NamedSlot{};
}

void bind_route_map(GemmCall& gemm, NamedSlot map) {
  if (map->elements() < gemm.sizes.rows) {
    refuse("{} has shape {}, but needs an entry for each of the output's {} usable rows",
           map.name(), map.shape_text(), gemm.sizes.rows);
  }
  gemm.bind_vector(operands::route_map, map, TILECAST_DTYPE_INT32, map->elements());
}

}  // namespace

Tables tables_of(const Config& config, const char* reason) {
  const auto required = [&](tilecast_tensor table, const char* name) {
    if (table == nullptr) refuse("{} is not set, but {} all four tables must be", name, reason);
    return data_of(table, name);
  };
  return {route_map_of(config), required(config.tile_batches, "config.tile_batches"),
          required(config.tile_limits, "config.tile_limits"),
          required(config.live_tiles, "config.live_tiles"),
          required(config.padded_rows, "config.padded_rows")};
}

void check_route_map(const Tables& tables, std::int64_t tile_size) {
  const NamedSlot map = tables.route_map;
  const std::int64_t tiles = tables.tile_batches->elements();
  if (map->elements() != tiles * tile_size) {
    refuse("{} has shape {}, but needs {} entries for {} tiles of config.tile_size = {}",
           map.name(), map.shape_text(), tiles * tile_size, tiles, tile_size);
  }
}

void bind_batches(GemmCall& gemm, bool batched) {
  codegen::GemmSizes& sizes = gemm.sizes;
  codegen::Gemm& kernel = gemm.spec.gemm;
  if (gemm.config.grouped_along_k) {
    if (batched) refuse("config.grouped_along_k is for tilecast_gemm, whose weights are [n, k]");
    return bind_batches_along_k(gemm);
  }
  if (!batched) {
    // Until a schedule is chosen, each row counts as a tile.
    sizes.tiles = sizes.rows = static_cast<std::uint32_t>(describe_one_batch(gemm));
    sizes.tile_size = 1;
    return;
  }
  kernel.batches = gemm.batch_rows != nullptr ? Batches::host : Batches::device;
  const NamedSlot map = gemm.tables != nullptr ? gemm.tables->route_map : route_map_of(gemm.config);
  kernel.routed = map.slot != nullptr;
  const std::int64_t rows =
      kernel.batches == Batches::host ? describe_host_batches(gemm) : bind_tables(gemm);
  sizes.rows = static_cast<std::uint32_t>(rows);
  sizes.tile_size = static_cast<std::uint32_t>(gemm.config.tile_size);
  sizes.tiles = static_cast<std::uint32_t>(ceil_div(rows, gemm.config.tile_size));
  if (kernel.routed) bind_route_map(gemm, map);
}

}  // namespace tilecast::runtime
