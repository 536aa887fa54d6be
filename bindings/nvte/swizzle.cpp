// Scales into the tiles that matrix products read.
#include "bindings/nvte/describe.h"
#include "bindings/nvte/list.h"
#include "bindings/nvte/program.h"
#include "tilecast/layouts.h"

using namespace tilecast::nvte;

namespace {

/// The slot as the swizzled form of `grid`, in whatever shape and one-byte dtype it is declared.
Matrix swizzled(NamedSlot slot, Extents grid, tilecast_dtype dtype) {
  Matrix matrix = slot.reshaped({round_up(grid.rows, 128), round_up(grid.width, 4)});
  matrix.dtype = dtype;
  return matrix;
}

/// The size in which the direction's data is stored, where that is transposed. It may be declared
/// either way round, so the scales decide.
Extents transposed_size(NamedSlot data, NamedSlot scales) {
  const NVTEShape& shape = data.shape();
  const auto first = static_cast<std::int64_t>(shape.ndim == 0 ? 1 : shape.data[0]);
  const Extents declared{first, first == 0 ? 0 : data.size().elements() / first};
  const Extents grid = row_blocks(declared, nvfp4_block);
  const Extents other = row_blocks(data.size().transposed(), nvfp4_block);
  const auto is_padded = [&](Extents it) {
    return scales.size() == Extents{round_up(it.rows, 128), round_up(it.width, 4)};
  };
  return !is_padded(grid) && is_padded(other) ? data.size().transposed() : declared;
}

/// The two native tensors of one conversion.
struct Swizzle {
  Swizzle(Argument input, Argument output) {
    const bool mx = input->mode == NVTE_MXFP8_1D_SCALING;
    if (!mx && input->mode != NVTE_NVFP4_1D_SCALING) {
      refuse("input has scaling mode {}, but only MXFP8 and NVFP4 are swizzled", int{input->mode});
    }
    const bool rowwise = input[kNVTERowwiseScaleInv].has_data();
    if (rowwise == input[kNVTEColumnwiseScaleInv].has_data()) {
      refuse("input has scales in {} direction, but needs them in one", rowwise ? "each" : "no");
    }
    const NVTETensorParam param = rowwise ? kNVTERowwiseScaleInv : kNVTEColumnwiseScaleInv;
    const NamedSlot data = input[rowwise ? kNVTERowwiseData : kNVTEColumnwiseData];
    data.check_has_data();

    // The columnwise scales of NVFP4 are the rowwise ones of its stored matrix.
    const bool down_columns = mx && !rowwise;
    const Extents size = mx || rowwise ? data.size() : transposed_size(data, input[param]);
    const Extents grid = down_columns ? column_blocks(size, mx_block)
                                      : row_blocks(size, mx ? mx_block : nvfp4_block);
    const tilecast_slot slot =
        down_columns ? TILECAST_SLOT_COLUMNWISE_SCALE_INV : TILECAST_SLOT_SCALE_INV;
    Description described{.recipe = mx ? TILECAST_RECIPE_MXFP8 : TILECAST_RECIPE_NVFP4,
                          .transposed = false,
                          .slots = {}};
    described[TILECAST_SLOT_DATA] = {nullptr, native(data.dtype()), size};
    described[slot] = input[param].corner(grid, mx ? kNVTEFloat8E8M0 : kNVTEFloat8E4M3);
    source = input.stage(Role::swizzle, described);
    described.layout = TILECAST_SCALES_SWIZZLED_128X4;
    described[slot] =
        swizzled(output[param], down_columns ? grid.transposed() : grid, described[slot].dtype);
    target = output.stage(Role::swizzle, described);
  }

  void run(cudaStream_t stream) const {
    check(tilecast_convert_scales(source.handle(), target.handle(), stream));
  }

  Staged source;
  Staged target;
};

void blocks_to_mxfp8(Argument input, Argument output, cudaStream_t stream) {
  const bool square = input->mode == NVTE_BLOCK_SCALING_2D;
  if ((!square && input->mode != NVTE_BLOCK_SCALING_1D) || output->mode != NVTE_MXFP8_1D_SCALING) {
    refuse("the scaling modes are {} and {}, but must be block scaling (2 or 3) and MXFP8 (1)",
           int{input->mode}, int{output->mode});
  }
  const Extents size = input.data().matrix().size;
  const NamedSlot scales = input[kNVTERowwiseScaleInv];
  scales.check_dtype({kNVTEFloat32});
  const Extents stored = square ? square_blocks(size) : row_blocks(size, fp8_block).transposed();
  const Extents grid{size.rows, ceil_div(size.width, fp8_block) * (fp8_block / mx_block)};
  const Staged source = input.stage(Role::statistic, scales.corner(stored, kNVTEFloat32));
  const Staged target = output.stage(
      Role::statistic, swizzled(output[kNVTERowwiseScaleInv], grid, TILECAST_DTYPE_E8M0));
  Program(programs::blocks_to_mxfp8, {{"rows", square ? "128" : "1"},
                                      {"in_tile", square ? "1" : "128"},
                                      {"transposed", square ? "false" : "true"}})
      .launch(grid, {source.handle(), target.handle()}, {}, stream);
}

}  // namespace

void nvte_swizzle_scaling_factors(NVTETensor input, NVTETensor output, cudaStream_t stream) {
  guard(__func__, [&] { Swizzle({input, "input"}, {output, "output"}).run(stream); });
}

void nvte_multi_tensor_swizzle_scaling_factors(const NVTETensor* inputs, NVTETensor* outputs,
                                               size_t count, cudaStream_t stream) {
  guard(__func__, [&] {
    if (count == 0) return;
    required(inputs, "inputs");
    required(outputs, "outputs");
    std::vector<Swizzle> swizzles;
    swizzles.reserve(count);
    for_each_member(count, [&](size_t i) {
      swizzles.emplace_back(Argument(inputs[i], "input"), Argument(outputs[i], "output"));
    });
    launch_each_member(count, [&](size_t i) { swizzles[i].run(stream); });
  });
}

void nvte_swizzle_block_scaling_to_mxfp8_scaling_factors(NVTETensor input, NVTETensor output,
                                                         cudaStream_t stream) {
  guard(__func__, [&] { blocks_to_mxfp8({input, "input"}, {output, "output"}, stream); });
}
