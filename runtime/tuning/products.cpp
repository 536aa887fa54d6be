// Tuning for products.
#include <algorithm>
#include <bit>
#include <set>

#include "codegen/gemm/geometry.h"
#include "runtime/gemm/choice.h"
#include "runtime/tuning/hooks.h"
#include "runtime/tuning/session.h"

namespace tilecast::runtime {
namespace {

using codegen::Batches;
using codegen::GemmArguments;
using codegen::KernelSpec;
using codegen::ScaleLayout;

/// Which rows of the output the batches have, and which batches have any.
struct Occupancy {
  std::vector<bool> real_rows;
  std::set<std::int64_t> batches;
  std::int64_t padded_rows = 0;

  void add(std::int64_t batch, std::int64_t first_row, std::int64_t end_row) {
    end_row = std::min(end_row, std::ssize(real_rows));
    if (first_row >= end_row) return;
    std::fill(real_rows.begin() + first_row, real_rows.begin() + end_row, true);
    batches.insert(batch);
  }
};

Occupancy occupancy_of(const Product& product, Device& device, tilecast_stream stream) {
  const GemmArguments& arguments = product.arguments;
  const std::int64_t size = arguments.tile_size;
  Occupancy occupancy{std::vector<bool>(arguments.rows), {}, arguments.rows};
  if (product.spec.gemm.batches == Batches::one) {
    occupancy.add(0, 0, arguments.rows);
  } else if (product.spec.gemm.batches == Batches::host) {
    for (std::int64_t batch = 0, row = 0; batch < arguments.batches; ++batch) {
      occupancy.add(batch, row, row + product.batch_rows[batch]);
      row += ceil_div(product.batch_rows[batch], size) * size;
    }
  } else {
    const auto read = [&](std::uint64_t table, std::size_t length) {
      std::vector<std::int32_t> entries(length);
      device.copy(entries.data(), std::bit_cast<void*>(table), length * sizeof(std::int32_t),
                  stream);
      return entries;
    };
    const auto batches = read(arguments.tile_batches, arguments.tiles);
    const auto limits = read(arguments.tile_limits, arguments.tiles);
    const auto live = std::min<std::int64_t>(read(arguments.live_tiles, 1)[0], arguments.tiles);
    occupancy.padded_rows =
        std::clamp<std::int64_t>(read(arguments.padded_rows, 1)[0], 0, arguments.rows);
    for (std::int64_t tile = 0; tile < live; ++tile) {
      if (static_cast<std::uint32_t>(batches[tile]) >= arguments.batches) continue;
      occupancy.add(batches[tile], tile * size,
                    std::min<std::int64_t>(limits[tile], (tile + 1) * size));
    }
  }
  return occupancy;
}

void clear(std::span<char> bytes, std::size_t offset, std::size_t count) {
  if (offset >= bytes.size()) return;
  std::ranges::fill(bytes.subspan(offset, std::min(count, bytes.size() - offset)), 0);
}

void clear_scales(std::span<char> bytes, const Product& product, const Occupancy& occupancy,
                  std::int64_t row) {
  const GemmArguments& arguments = product.arguments;
  const ScaleLayout layout = product.spec.scales;
  const std::size_t pitch = arguments.scale_inv_follows != 0 ? occupancy.padded_rows * sizeof(float)
                                                             : arguments.scale_inv.pitch;
  const std::int64_t blocks =
      ceil_div(arguments.width, codegen::Geometry(product.spec).output_block);
  if (layout == ScaleLayout::column_major) {
    if (row * sizeof(float) >= pitch) return;
    for (std::int64_t block = 0; block < blocks; ++block) {
      clear(bytes, block * pitch + row * sizeof(float), sizeof(float));
    }
  } else if (layout >= ScaleLayout::swizzled_128x4) {
    const std::int64_t rows = layout == ScaleLayout::swizzled_8x4 ? 8 : 128;
    const std::int64_t words = ceil_div(blocks, 4);
    const std::int64_t place = rows == 8 ? row % 8 : row % 32 * 4 + row % 128 / 32;
    for (std::int64_t word = 0; word < words; ++word) {
      clear(bytes, ((row / rows * words + word) * rows + place) * 4, 4);
    }
  } else {
    clear(bytes, row * pitch, pitch);
  }
}

CallMemory memory_of(const Product& product, const Occupancy& occupancy) {
  const GemmArguments& arguments = product.arguments;
  CallMemory memory(product.call);
  for (Output& output : memory.outputs) {
    output.exact = false;
    const bool is_data = output.address == arguments.output.address;
    if (!is_data && product.spec.recipe == codegen::Recipe::tensor) continue;
    output.clear_padding = [&, is_data](std::span<char> bytes) {
      for (std::int64_t row = 0; row < arguments.rows; ++row) {
        if (occupancy.real_rows[row]) continue;
        if (is_data) {
          clear(bytes, row * arguments.output.pitch, arguments.output.pitch);
        } else {
          clear_scales(bytes, product, occupancy, row);
        }
      }
    };
  }
  memory.idle_bytes =
      (arguments.batches - occupancy.batches.size()) * arguments.n * arguments.weights.pitch +
      std::ranges::count(occupancy.real_rows, false) * (arguments.output.pitch);
  return memory;
}

}  // namespace

void tune_product(const Product& product, Device& device, tilecast_stream stream) {
  TuningSession* session = TuningSession::current();
  if (session == nullptr || product.config.gemm_schedule >= 0) return;
  const TuningSizes sizes = tuning_sizes(product, device.info());
  if (!session->should_tune(device.info(), product.spec, sizes, stream)) return;
  const Occupancy occupancy = occupancy_of(product, device, stream);
  if (occupancy.batches.empty()) return;

  Trial trial{{}, sizes, memory_of(product, occupancy), {}};
  for (const codegen::GemmSchedule& schedule : untuned_schedules(product, device.info())) {
    trial.candidates.emplace_back(product.spec).gemm.schedule = schedule;
  }
  trial.launch = [&](const KernelSpec& spec, const Kernel& kernel, const ScratchSet& set,
                     tilecast_stream own_stream) {
    Product moved = product;
    use_schedule(moved, spec.gemm.schedule);
    GemmArguments& arguments = moved.arguments;
    set.move_input(arguments.activations.address);
    set.move_input(arguments.activation_scales.address);
    set.move_input(arguments.weights.address);
    set.move_input(arguments.weight_scales.address);
    set.move_output(arguments.output.address);
    set.move_output(arguments.scale_inv.address);
    launch(moved, device, kernel, own_stream);
  };
  session->tune(std::move(trial), device, stream);
}

}  // namespace tilecast::runtime
