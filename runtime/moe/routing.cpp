#include "runtime/moe/routing.h"

#include <algorithm>

#include "runtime/ops/axes.h"
#include "runtime/ops/checks.h"
#include "runtime/support/error.h"

namespace tilecast::runtime {
namespace {

using codegen::RouteSource;
using codegen::RouteStep;

/// In one step each block counts all the ids, so the work grows as their square.
constexpr std::int64_t most_ids_in_one_step = 32768;
/// Few, so that they leave most of a GPU to the quantizer that runs beside them.
constexpr std::int64_t most_blocks_in_one_step = 32;
/// In the second of two, each block reads the counts of all the others.
constexpr std::int64_t most_counted_blocks = 128;
constexpr std::int64_t most_block_counts = 32768;

std::int64_t most_blocks_in_two_steps(std::int64_t room) {
  return std::clamp(most_block_counts / room, most_blocks_in_one_step, most_counted_blocks);
}

/// Refuses tables that would drop rows of some routing.
void check_room(NamedSlot table, NamedSlot ids, std::int64_t experts, std::int64_t tile_size) {
  const std::int64_t needed = most_tiles({ids->rows, ids->width, experts}, tile_size);
  if (table->elements() >= needed) return;
  refuse(
      "{} has shape {}, but {} of shape {} may need {} tiles of config.tile_size = {} for {} "
      "experts; tilecast_moe_most_tiles gives a length",
      table.name(), table.shape_text(), ids.name(), ids.shape_text(), needed, tile_size, experts);
}

}  // namespace

void check_slots(NamedSlot ids) {
  check_present(ids);
  if (ids->shape.size() < 2 || ids->width == 0) {
    refuse("{} has shape {}, but must be [tokens, top_k] with a top_k of at least 1", ids.name(),
           ids.shape_text());
  }
}

void check_like_slots(NamedSlot slot, NamedSlot model) {
  check_present(slot);
  if (slot->rows != model->rows || slot->width != model->width) {
    refuse("{} has shape {}, but needs the [tokens, top_k] of {}, which has shape {}", slot.name(),
           slot.shape_text(), model.name(), model.shape_text());
  }
  check_same_row_axes(slot, model);
}

Routing::Routing(NamedSlot ids, std::int64_t experts, std::int64_t first_expert) : source_(ids) {
  check_slots(ids);
  if (experts < 1) refuse("experts is {}, but must be at least 1", experts);
  const std::int64_t count = ids->elements();
  if (count > max_gemm_rows) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has {} ids, over the limit of {}", ids.name(), count,
         max_gemm_rows);
  }
  describe(RouteSource::ids, experts);
  if (first_expert + experts - 1 > INT32_MAX) {
    refuse("config.first_expert is {}, but the last of {} experts must have an id under 2^31",
           first_expert, experts);
  }

  items_ = count;
  call.bind(operands::ids, static_cast<std::uint32_t>(count));
  call.bind(operands::top_k, static_cast<std::uint32_t>(ids->width));
  call.bind(operands::first_expert, static_cast<std::uint32_t>(first_expert));
}

Routing::Routing(NamedSlot sizes, RouteSource source) : source_(sizes) {
  const bool offsets = source == RouteSource::offsets;
  const std::int64_t experts = sizes->elements() - (offsets ? 1 : 0);
  check_present(sizes);
  if (experts < 1 || !is_vector(sizes)) {
    refuse("{} has shape {}, but must be [experts{}] with at least one expert", sizes.name(),
           sizes.shape_text(), offsets ? " + 1" : "");
  }
  describe(source, experts);
}

void Routing::describe(RouteSource source, std::int64_t experts) {
  const tilecast_dtype dtype = source_->dtype;
  if (dtype != TILECAST_DTYPE_INT32 && dtype != TILECAST_DTYPE_INT64) {
    refuse("{} is {}, but must be INT32 or INT64", source_.name(), dtype_name(dtype));
  }
  if (experts > codegen::max_experts) {
    fail(TILECAST_ERROR_UNSUPPORTED, "there are {} experts, over the limit of {}", experts,
         codegen::max_experts);
  }
  check_elements(source_, dtype, source_->elements());
  call.bind_dense(operands::source, source_, Access::read);
  call.bind(operands::experts, static_cast<std::uint32_t>(experts));
  experts_ = experts;
  spec_ = route_spec(source, experts, dtype == TILECAST_DTYPE_INT64);
}

std::size_t Routing::scratch_bytes() const {
  // More ids may take fewer blocks, but a workspace for the most tokens must serve any fewer.
  const std::int64_t room = spec_.moe.experts;
  const bool counts_first = spec_.moe.source == RouteSource::ids && items_ > most_ids_in_one_step;
  return counts_first ? most_blocks_in_two_steps(room) * room * sizeof(std::uint32_t) : 0;
}

void Routing::bind_tables(const Tables& tables, std::int64_t tile_size) {
  const auto write = [&](codegen::Operand operand, NamedSlot slot, std::int64_t count) {
    check_vector(slot, TILECAST_DTYPE_INT32, count);
    call.bind_dense(operand, slot, Access::write);
  };
  const std::int64_t tiles = tables.tile_batches->elements();
  if (tiles > max_gemm_rows / tile_size) {
    fail(TILECAST_ERROR_UNSUPPORTED, "{} has {} tiles of {} rows, over the limit of {} rows",
         tables.tile_batches.name(), tiles, tile_size, max_gemm_rows);
  }
  call.bind(operands::tile_size, static_cast<std::uint32_t>(tile_size));
  call.bind(operands::tiles, static_cast<std::uint32_t>(tiles));
  call.bind(operands::has_claims, std::uint32_t{tables.has_claims ? 1U : 0U});
  write(operands::tile_batches, tables.tile_batches, tiles);
  write(operands::tile_limits, tables.tile_limits, tiles);
  write(operands::live_tiles, tables.live_tiles, tables.live_tiles_length());
  write(operands::padded_rows, tables.padded_rows, 1);

  const bool from_ids = spec_.moe.source == RouteSource::ids;
  const NamedSlot map = tables.route_map;
  if (map.slot == nullptr && from_ids) refuse("config.route_map is not set, but routing writes it");
  if (map.slot != nullptr) {
    check_route_map(tables, tile_size);
    write(operands::route_map, map, map->elements());
  }
  if (from_ids) return check_room(tables.tile_batches, source_, experts_, tile_size);
  items_ = map.slot != nullptr ? tiles * tile_size : tiles;
}

void Routing::bind_inverse_map(NamedSlot map) {
  check_like_slots(map, source_);
  check_elements(map, TILECAST_DTYPE_INT32, map->elements());
  call.bind_dense(operands::inverse_map, map, Access::write);
}

void Routing::add_steps(Plan& plan, std::uint64_t scratch) {
  call.bind(operands::block_counts, Place{scratch});
  add_routing(plan, spec_, items_, call);
}

codegen::KernelSpec route_spec(RouteSource source, std::int64_t experts, bool int64) {
  codegen::KernelSpec spec;
  spec.operation = codegen::Operation::route;
  spec.moe = {.experts = codegen::expert_room(experts), .source = source, .int64 = int64};
  return spec;
}

void add_routing(Plan& plan, codegen::KernelSpec spec, std::int64_t items, const Call& call) {
  const std::int64_t threads = codegen::route_threads(spec.moe.experts);
  if (spec.moe.source != RouteSource::ids) {
    const auto blocks = std::clamp<std::int64_t>(ceil_div(items, threads), 1, most_counted_blocks);
    plan.add(spec, {{blocks, 1}}, call);
    return;
  }
  const bool whole = items <= most_ids_in_one_step;
  const std::int64_t most_blocks =
      whole ? most_blocks_in_one_step : most_blocks_in_two_steps(spec.moe.experts);
  const std::int64_t rounds = std::max<std::int64_t>(ceil_div(items, most_blocks * threads), 1);
  const std::int64_t blocks = std::max<std::int64_t>(ceil_div(items, rounds * threads), 1);
  for (const RouteStep step : {RouteStep::whole, RouteStep::count, RouteStep::place}) {
    if (whole != (step == RouteStep::whole)) continue;
    spec.moe.step = step;
    plan.add(spec, {{blocks, 1}}, call)
        .arguments.set(operands::run, static_cast<std::uint32_t>(rounds * tile::warp_size));
  }
}

}  // namespace tilecast::runtime
