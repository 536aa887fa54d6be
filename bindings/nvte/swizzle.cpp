// Scales into the tiles that GEMMs read, and back.
#include "bindings/nvte/describe.h"
#include "bindings/nvte/grouped_tensor.h"
#include "bindings/nvte/list.h"
#include "bindings/nvte/offsets.h"
#include "bindings/nvte/program.h"
#include "tilecast/layouts.h"

using namespace tilecast::nvte;

namespace {

enum class Way : std::uint8_t { swizzle, swizzle_all, unswizzle };

/// A program that was built before tensors recorded this sets it on none.
void check_swizzled(const auto& input, const auto& output, Way way) {
  const bool back = way == Way::unswizzle;
  for (const auto& [tensor, needed] : {std::pair(input, back), std::pair(output, !back)}) {
    if (tensor->swizzled == needed) continue;
    refuse("{} must have with_gemm_swizzled_scales {}, as in Transformer Engine 2.21",
           tensor.name(), needed ? "set" : "cleared");
  }
}

void check_swizzles(NVTEScalingMode mode) {
  if (mode != NVTE_MXFP8_1D_SCALING && mode != NVTE_NVFP4_1D_SCALING) {
    refuse("input has scaling mode {}, but only MXFP8 and NVFP4 are swizzled", int{mode});
  }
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
  Swizzle(Argument input, Argument output, Way way) {
    check_swizzles(input->mode);
    check_swizzled(input, output, way);
    const bool mx = input->mode == NVTE_MXFP8_1D_SCALING;
    const bool rowwise = input[kNVTERowwiseScaleInv].has_data();
    if (rowwise == input[kNVTEColumnwiseScaleInv].has_data()) {
      refuse("input has scales in {} direction, but needs them in one", rowwise ? "each" : "no");
    }
    const NVTETensorParam param = rowwise ? kNVTERowwiseScaleInv : kNVTEColumnwiseScaleInv;
    const NamedSlot data = input[rowwise ? kNVTERowwiseData : kNVTEColumnwiseData];
    if (way != Way::swizzle_all) data.check_has_data();

    // The columnwise scales of NVFP4 are the rowwise ones of its stored matrix.
    const bool down_columns = mx && !rowwise;
    const std::int64_t block = mx ? mx_block : nvfp4_block;
    Extents size = mx || rowwise ? data.size() : transposed_size(data, input[param]);
    if (way == Way::swizzle_all) {
      size = input[param].size();
      (down_columns ? size.rows : size.width) *= block;
    }
    const Extents grid = down_columns ? column_blocks(size, block) : row_blocks(size, block);
    const tilecast_slot slot =
        down_columns ? TILECAST_SLOT_COLUMNWISE_SCALE_INV : TILECAST_SLOT_SCALE_INV;
    const NVTEDType dtype = mx ? kNVTEFloat8E8M0 : kNVTEFloat8E4M3;
    const auto stage = [&](Argument tensor) {
      Description described{.recipe = mx ? TILECAST_RECIPE_MXFP8 : TILECAST_RECIPE_NVFP4,
                            .layout = byte_scale_layout(tensor),
                            .transposed = false,
                            .slots = {}};
      described[TILECAST_SLOT_DATA] = {nullptr, mx ? TILECAST_DTYPE_E4M3 : TILECAST_DTYPE_E2M1,
                                       size};
      if (!tensor->swizzled && way != Way::unswizzle) {
        described[slot] = tensor[param].corner(grid, dtype);
        return tensor.stage(Role::swizzle, described);
      }
      Matrix& scales = described[slot] =
          swizzled_scales(tensor[param], down_columns ? grid.transposed() : grid, native(dtype));
      if (!tensor->swizzled) {
        described.layout = TILECAST_SCALES_PADDED;
        if (down_columns) scales.size = scales.size.transposed();
      }
      return tensor.stage(Role::swizzle, described);
    };
    source = stage(input);
    target = stage(output);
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
      Role::statistic, swizzled_scales(output[kNVTERowwiseScaleInv], grid, TILECAST_DTYPE_E8M0));
  Program(programs::blocks_to_mxfp8, {{"rows", square ? "128" : "1"},
                                      {"in_tile", square ? "1" : "128"},
                                      {"transposed", square ? "false" : "true"}})
      .launch(grid, {source.handle(), target.handle()}, {}, stream);
}

void swizzle_many(const NVTETensor* inputs, const NVTETensor* outputs, size_t count, Way way,
                  cudaStream_t stream) {
  if (count == 0) return;
  required(inputs, "inputs");
  required(outputs, "outputs");
  std::vector<Swizzle> swizzles;
  swizzles.reserve(count);
  for_each_member(count, [&](size_t i) {
    swizzles.emplace_back(Argument(inputs[i], "input"), Argument(outputs[i], "output"), way);
  });
  launch_each_member(count, [&](size_t i) { swizzles[i].run(stream); });
}

/// One direction of a grouped tensor's conversion.
struct GroupSwizzle {
  GroupSwizzle(Group input, Group output, NVTEGroupedTensorParam param)
      : members(members_of({input, output})),
        slot(static_cast<tilecast_slot>(param)),
        from(input.format()),
        to(output.format()) {
    const bool mx = input->mode == NVTE_MXFP8_1D_SCALING;
    from[TILECAST_SLOT_DATA] = {nullptr, mx ? TILECAST_DTYPE_E4M3 : TILECAST_DTYPE_E2M1,
                                input.capacity()};
    from[slot] = input.scales(param);
    to[slot] = output.scales(param);
    if (!mx || input->swizzled || members.vary() || input.capacity().rows % members.count != 0)
      return;

    const Extents size{input.capacity().rows / members.count, input.capacity().width};
    const bool rowwise = slot == TILECAST_SLOT_SCALE_INV;
    const Extents grid = rowwise ? row_blocks(size, mx_block) : column_blocks(size, mx_block);
    const Extents unit = rowwise ? Extents{128, 4} : Extents{4, 128};
    const Extents padded{round_up(grid.rows, unit.rows), round_up(grid.width, unit.width)};
    if (from[slot].size.width >= members.count * padded.elements()) return;

    // Only the last member is padded, which no native layout has, so each is a call of its own.
    (void)input[param].leading({members.count * grid.rows, padded.width});
    (void)output[param].leading({members.count, padded.elements()});
    from.layout = TILECAST_SCALES_ROW_MAJOR;
    from[TILECAST_SLOT_DATA].size = size;
    from[slot].size = grid;
    from[slot].stride = padded.width;
    to[slot].size = rowwise ? padded : padded.transposed();
    calls = std::exchange(members, {}).count;
  }

  void run(std::int64_t call, cudaStream_t stream) const {
    Description source = from;
    Description target = to;
    source[slot] = from[slot].at(call * from[slot].size.rows * from[slot].stride, from[slot].size);
    target[slot] = to[slot].at(call * to[slot].size.elements(), to[slot].size);
    check(tilecast_convert_scales(Native(source, members).handle(),
                                  Native(target, members).handle(), stream));
  }

  Members members;
  tilecast_slot slot;
  Description from;
  Description to;
  std::int64_t calls = 1;
};

void swizzle_group(Group input, Group output, Way way, cudaStream_t stream) {
  check_swizzles(input->mode);
  check_swizzled(input, output, way);
  if (input.capacity().elements() == 0) return;
  std::vector<GroupSwizzle> directions;
  std::vector<std::pair<size_t, std::int64_t>> steps;
  for (const auto param : {kNVTEGroupedRowwiseScaleInv, kNVTEGroupedColumnwiseScaleInv}) {
    if (!input[param].has_data()) continue;
    const std::int64_t calls = directions.emplace_back(input, output, param).calls;
    for (std::int64_t call = 0; call < calls; ++call)
      steps.emplace_back(directions.size() - 1, call);
  }
  if (steps.empty()) refuse("input has scales in no direction");
  all_or_none(steps.size(),
              [&](size_t i) { directions[steps[i].first].run(steps[i].second, stream); });
  check_on_device(directions.front().members, stream);
}

}  // namespace

void nvte_swizzle_scaling_factors(NVTETensor input, NVTETensor output, cudaStream_t stream) {
  guard(__func__, [&] { Swizzle({input, "input"}, {output, "output"}, Way::swizzle).run(stream); });
}

void nvte_swizzle_grouped_scaling_factors(NVTEGroupedTensor input, NVTEGroupedTensor output,
                                          cudaStream_t stream) {
  guard(__func__,
        [&] { swizzle_group({input, "input"}, {output, "output"}, Way::swizzle, stream); });
}

void nvte_unswizzle_scaling_factors(NVTETensor input, NVTETensor output, cudaStream_t stream) {
  guard(__func__,
        [&] { Swizzle({input, "input"}, {output, "output"}, Way::unswizzle).run(stream); });
}

void nvte_unswizzle_grouped_scaling_factors(NVTEGroupedTensor input, NVTEGroupedTensor output,
                                            cudaStream_t stream) {
  guard(__func__,
        [&] { swizzle_group({input, "input"}, {output, "output"}, Way::unswizzle, stream); });
}

void nvte_multi_tensor_swizzle_scaling_factors(const NVTETensor* inputs, NVTETensor* outputs,
                                               size_t count, cudaStream_t stream) {
  guard(__func__, [&] { swizzle_many(inputs, outputs, count, Way::swizzle, stream); });
}

void nvte_multi_tensor_swizzle_scaling_factors_unchecked(const NVTETensor* inputs,
                                                         NVTETensor* outputs, size_t count,
                                                         cudaStream_t stream) {
  guard(__func__, [&] { swizzle_many(inputs, outputs, count, Way::swizzle_all, stream); });
}

void nvte_multi_tensor_unswizzle_scaling_factors(const NVTETensor* inputs, NVTETensor* outputs,
                                                 size_t count, cudaStream_t stream) {
  guard(__func__, [&] { swizzle_many(inputs, outputs, count, Way::unswizzle, stream); });
}

void nvte_swizzle_block_scaling_to_mxfp8_scaling_factors(NVTETensor input, NVTETensor output,
                                                         cudaStream_t stream) {
  guard(__func__, [&] { blocks_to_mxfp8({input, "input"}, {output, "output"}, stream); });
}
