// Which rows of a grouped GEMM are real.
#include <algorithm>
#include <bit>
#include <set>

#include "codegen/spec/rounding.h"
#include "runtime/tuning/scratch.h"

namespace tilecast::runtime {
namespace {

using codegen::Batches;
using codegen::ceil_div;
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

Occupancy occupancy_of(const Step& gemm, Device& device, tilecast_stream stream) {
  const codegen::GemmSizes& sizes = gemm.sizes;
  const std::int64_t size = sizes.tile_size;
  Occupancy occupancy{std::vector<bool>(sizes.rows), {}, sizes.rows};
  if (gemm.spec.gemm.batches == Batches::one) {
    occupancy.add(0, 0, sizes.rows);
  } else if (gemm.spec.gemm.batches == Batches::host) {
    for (std::int64_t batch = 0, row = 0; batch < sizes.batches; ++batch) {
      occupancy.add(batch, row, row + gemm.batch_rows[batch]);
      row += ceil_div(gemm.batch_rows[batch], size) * size;
    }
  } else {
    const auto read = [&](codegen::Operand table, std::size_t length) {
      std::vector<std::int32_t> entries(length);
      device.copy(entries.data(), std::bit_cast<void*>(gemm.arguments.place(table).address),
                  length * sizeof(std::int32_t), stream);
      return entries;
    };
    const auto batches = read(operands::tile_batches, sizes.tiles);
    const auto limits = read(operands::tile_limits, sizes.tiles);
    const auto live = std::min<std::int64_t>(read(operands::live_tiles, 1)[0], sizes.tiles);
    occupancy.padded_rows =
        std::clamp<std::int64_t>(read(operands::padded_rows, 1)[0], 0, sizes.rows);
    for (std::int64_t tile = 0; tile < live; ++tile) {
      if (static_cast<std::uint32_t>(batches[tile]) >= sizes.batches) continue;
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

void clear_scales(std::span<char> bytes, const Step& gemm, const Occupancy& occupancy,
                  std::int64_t row) {
  const codegen::GemmSizes& sizes = gemm.sizes;
  const ScaleLayout layout = gemm.spec.scales;
  const std::size_t pitch = sizes.output_scales_follow != 0
                                ? occupancy.padded_rows * sizeof(float)
                                : gemm.arguments.place(operands::scale_inv).pitch;
  const std::int64_t blocks =
      ceil_div(sizes.width, scale_block(gemm.spec, codegen::Direction::rowwise).columns);
  if (layout == ScaleLayout::column_major) {
    if (row * sizeof(float) >= pitch) return;
    for (std::int64_t block = 0; block < blocks; ++block) {
      clear(bytes, block * pitch + row * sizeof(float), sizeof(float));
    }
  } else if (is_swizzled(layout)) {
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

}  // namespace

bool leave_out_padding(CallMemory& memory, const Step& gemm, Device& device,
                       tilecast_stream stream) {
  const Occupancy occupancy = occupancy_of(gemm, device, stream);
  const Place data = gemm.arguments.place(operands::output);
  for (Output& output : memory.outputs) {
    const bool is_data = output.address == data.address;
    if (!is_data && gemm.spec.recipe == codegen::Recipe::tensor) continue;
    output.clear_padding = [&gemm, occupancy, data, is_data](std::span<char> bytes) {
      for (std::int64_t row = 0; row < gemm.sizes.rows; ++row) {
        if (occupancy.real_rows[row]) continue;
        if (is_data) {
          clear(bytes, row * data.pitch, data.pitch);
        } else {
          clear_scales(bytes, gemm, occupancy, row);
        }
      }
    };
  }
  memory.idle_bytes = (gemm.sizes.batches - occupancy.batches.size()) * gemm.sizes.n *
                          gemm.arguments.place(operands::weights).pitch +
                      std::ranges::count(occupancy.real_rows, false) * data.pitch;
  return !occupancy.batches.empty();
}

}  // namespace tilecast::runtime
