// The Hadamard transform, and NVFP4 of an input that is split by rows.
#include <algorithm>

#include "bindings/nvte/describe.h"
#include "bindings/nvte/grouped_tensor.h"
#include "bindings/nvte/list.h"
#include "bindings/nvte/offsets.h"
#include "bindings/nvte/program.h"

using namespace tilecast::nvte;

namespace {

/// The rows of one output of a grouped call.
struct Split {
  Argument output;
  Matrix values;
  std::int64_t first_row;
};

/// A grouped call's arguments.
class Splits {
 public:
  Splits(NVTETensor input, const NVTETensor* outputs, const size_t* rows, size_t count)
      : values_(Argument(input, "input").data().values()),
        outputs_(outputs),
        rows_(rows),
        count_(count) {
    if (count == 0) return;
    required(outputs, "outputs");
    required(rows, "splits");
    size_t left = values_.size.rows;
    for (size_t i = 0; i < count; left -= rows[i++]) {
      if (rows[i] > left) {
        refuse("splits[{}] is {}, but only {} of the input's {} rows are left", i, rows[i], left,
               values_.size.rows);
      }
    }
  }

  /// Whether every output has a pointer in this slot.
  [[nodiscard]] bool all_have(NVTETensorParam param) const {
    bool all = true;
    for_each_member(count_, [&](size_t i) {
      all = all && Argument(outputs_[i], "output")[param].pointer() != nullptr;
    });
    return all;
  }

  [[nodiscard]] bool any_has_data(NVTETensorParam param) const {
    return std::any_of(outputs_, outputs_ + count_, [&](NVTETensor output) {
      return Argument(output, "an output")[param].has_data();
    });
  }

  /// The output whose rowwise data the others follow. Empty ones before it may have none.
  [[nodiscard]] Argument leader() const {
    size_t i = 0;
    while (i + 1 < count_ && rows_[i] == 0 && nvte_tensor_data(outputs_[i]) == nullptr) ++i;
    return {outputs_[i], "the first output"};
  }

  /// Calls `visit(split, i)` for each split that has rows.
  template <class Visit>
  void for_each(Visit visit) const {
    const std::int64_t width = values_.size.width;
    std::int64_t first_row = 0;
    for_each_member(count_, [&](size_t i) {
      const auto rows = static_cast<std::int64_t>(rows_[i]);
      if (rows == 0) return;
      visit(Split{{outputs_[i], "output"}, values_.at(first_row * width, {rows, width}), first_row},
            i);
      first_row += rows;
    });
  }

  /// Runs `operation` on what `stage` makes of the output of each split that has rows.
  template <class Stage>
  void run(List::Operation operation, const Options& options, cudaStream_t stream,
           Stage stage) const {
    List list;
    for_each([&](const Split& split, size_t i) {
      list.add(split.output.stage(Role::source, split.values), values_.dtype, stage(split), i);
    });
    list.run(operation, options, stream);
  }

 private:
  Matrix values_;
  const NVTETensor* outputs_;
  const size_t* rows_;
  size_t count_;
};

Options transform_with(int mask) {
  Options options;
  options.set_int(TILECAST_CONFIG_HADAMARD, 1);
  options.set_int(TILECAST_CONFIG_HADAMARD_SIGNS, mask & 0xFFFF);
  return options;
}

Staged stage_amaxes(Argument output, bool rowwise, bool columnwise) {
  return output.stage(Role::amaxes, {rowwise, columnwise}, [&] {
    Description described;
    if (rowwise) described[TILECAST_SLOT_AMAX] = output[kNVTEAmax].optional_number();
    if (columnwise)
      described[TILECAST_SLOT_COLUMNWISE_AMAX] = output[kNVTEColumnwiseAmax].optional_number();
    return described;
  });
}

/// The transposed direction of a matrix of `size`, in the slots that `output` has for `direction`.
Description transposed_nvfp4(Argument output, NVTETensorParam direction, Extents size) {
  const bool rowwise = direction == kNVTERowwiseData;
  Description described{
      .recipe = TILECAST_RECIPE_NVFP4, .layout = byte_scale_layout(output), .slots = {}};
  if (!rowwise && !output[direction].has_data()) return described;
  described[TILECAST_SLOT_COLUMNWISE_DATA] = output[direction].reshaped(size.transposed());
  described[TILECAST_SLOT_COLUMNWISE_SCALE_INV] = nvfp4_scales(
      output, rowwise ? kNVTERowwiseScaleInv : kNVTEColumnwiseScaleInv, size.transposed());
  described[TILECAST_SLOT_COLUMNWISE_AMAX] =
      output[rowwise ? kNVTEAmax : kNVTEColumnwiseAmax].optional_number();
  return described;
}

/// Both directions of a split, where set. Rowwise data follows the leader's, and if
/// `scales_follow`, so do its scales.
Description split_nvfp4(const Split& split, Argument leader, bool scales_follow) {
  const Extents size = split.values.size;
  Description described = transposed_nvfp4(split.output, kNVTEColumnwiseData, size);
  described[TILECAST_SLOT_AMAX] = split.output[kNVTEAmax].optional_number();
  if (!leader.data().has_data()) return described;
  described[TILECAST_SLOT_DATA] = leader.data().matrix().at(split.first_row * size.width, size);
  Matrix& scales = described[TILECAST_SLOT_SCALE_INV];
  if (!scales_follow) {
    scales = nvfp4_scales(split.output, kNVTERowwiseScaleInv, size);
    return described;
  }
  const NamedSlot first = leader[kNVTERowwiseScaleInv];
  check_nvfp4_scales(first);
  check_one_global_scale(split.output);
  if (leader->swizzled != split.output->swizzled)
    refuse("output and the first output differ in whether their scales are swizzled");
  Extents grid = row_blocks(size, nvfp4_block);
  if (leader->swizzled) {
    if (size.rows % 128 != 0)
      refuse("the split has {} rows, but swizzled scales need a multiple of 128", size.rows);
    grid.width = round_up(grid.width, 4);
  }
  const Matrix all{
      first.pointer(), TILECAST_DTYPE_E4M3, {}, leader->swizzled ? grid.width : first.size().width};
  scales = all.at(split.first_row * all.stride, grid);
  return described;
}

Staged stage_split(const Split& split, Argument leader, bool scales_follow) {
  const Extents size = split.values.size;
  return split.output.stage(
      Role::member,
      {size.rows, size.width, split.first_row, std::bit_cast<std::int64_t>(leader.operator->()),
       static_cast<std::int64_t>(leader->version), scales_follow},
      [&] { return split_nvfp4(split, leader, scales_follow); });
}

/// The same role with no leader, which tells the two apart.
Staged stage_transposed(Argument output, Extents size) {
  return output.stage(Role::member, {size.rows, size.width},
                      [&] { return transposed_nvfp4(output, kNVTERowwiseData, size); });
}

/// The ABI's fused transforms have no 16x16 blocks.
Settings for_transform(NVTEQuantizationConfig config) {
  Settings settings = settings_of(config);
  check_settings(settings, NVTE_NVFP4_1D_SCALING);
  settings.nvfp4_2d = 0;
  return settings;
}

Staged stage_matrix(NVTETensor handle) {
  const Argument matrix(handle, "matrix");
  matrix.data().check_dtype({kNVTEBFloat16});
  (void)matrix.data().exactly({16, 16});
  return matrix.stage();
}

/// The amax of each row of `values`, or of each column.
void compute_line_amaxes(const Matrix& values, const Matrix& amaxes, bool of_rows,
                         cudaStream_t stream) {
  const auto length = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(values.size.width));
  const Extents tile = of_rows ? Extents{1, length} : tile_of_whole_columns(values.size.rows);
  Program(programs::line_amax, {{"in", element_type(values.dtype)},
                                {"widen", conversion(values.dtype)},
                                {"rows", tile.rows},
                                {"columns", tile.width},
                                {"per", of_rows ? "[1, 0]" : "[0, 1]"},
                                {"line", of_rows ? fmt::format("[1, {}]", tile.width)
                                                 : fmt::format("[{}, 1]", tile.rows)},
                                {"result", fmt::format("1x{}", of_rows ? 1 : tile.width)}})
      .run(values.size, {values, amaxes}, {}, stream);
}

}  // namespace

void nvte_hadamard_transform(NVTETensor input, NVTETensor output, int /*mask*/, int mask_t,
                             cudaStream_t stream) {
  guard(__func__, [&] {
    const Argument from(input, "input");
    const Argument to(output, "output");
    const Matrix values = from.data().values();
    to.data().check_dtype({from.data().dtype()});
    Description described;
    described[TILECAST_SLOT_COLUMNWISE_DATA] = to.data().reshaped(values.size.transposed());
    const Staged source = from.stage();
    const Staged target = to.stage(Role::quantized, described);
    check(tilecast_quantize(source.handle(), target.handle(), target.config(transform_with(mask_t)),
                            stream));
  });
}

void nvte_hadamard_transform_amax(NVTETensor input, NVTETensor output, int /*mask*/, int mask_t,
                                  cudaStream_t stream) {
  guard(__func__, [&] {
    const Staged source = Argument(input, "input").stage();
    const Argument to(output, "output");
    const bool transforms = to[kNVTEColumnwiseAmax].pointer() != nullptr;
    if (!transforms && to[kNVTEAmax].pointer() == nullptr) return;
    const Staged target = stage_amaxes(to, true, true);
    check(tilecast_compute_amax(source.handle(), target.handle(),
                                transforms ? target.config(transform_with(mask_t)) : nullptr,
                                stream));
  });
}

void nvte_hadamard_transform_cast_fusion_columnwise(NVTETensor input, NVTETensor output,
                                                    NVTETensor matrix,
                                                    NVTEQuantizationConfig config,
                                                    cudaStream_t stream) {
  guard(__func__, [&] {
    const Argument from(input, "input");
    const Argument to(output, "output");
    const Staged source = from.stage();
    const Staged target = stage_transposed(to, from.data().size());
    const Staged transform = stage_matrix(matrix);
    CallOptions options(for_transform(config));
    options.set_transform(transform.handle());
    check(tilecast_quantize(source.handle(), target.handle(), target.config(options), stream));
  });
}

void nvte_group_hadamard_transform_amax(NVTETensor input, NVTETensor* outputs, const size_t* splits,
                                        size_t count, int /*mask*/, int mask_t,
                                        cudaStream_t stream) {
  guard(__func__, [&] {
    const Splits all(input, outputs, splits, count);
    const bool rowwise = all.all_have(kNVTEAmax);
    const bool columnwise = all.all_have(kNVTEColumnwiseAmax);
    if (!rowwise && !columnwise) refuse("all outputs need an amax, or all a columnwise amax");
    all.run(tilecast_compute_amax_list, columnwise ? transform_with(mask_t) : Options(), stream,
            [&](const Split& split) { return stage_amaxes(split.output, rowwise, columnwise); });
  });
}

void nvte_group_hadamard_transform_cast_fusion_columnwise(NVTETensor input, NVTETensor* outputs,
                                                          NVTETensor matrix, const size_t* splits,
                                                          size_t count,
                                                          NVTEQuantizationConfig config,
                                                          cudaStream_t stream) {
  guard(__func__, [&] {
    const Staged transform = stage_matrix(matrix);
    CallOptions options(for_transform(config));
    options.set_transform(transform.handle());
    Splits(input, outputs, splits, count)
        .run(tilecast_quantize_list, options, stream,
             [](const Split& split) { return stage_transposed(split.output, split.values.size); });
  });
}

void nvte_group_hadamard_transform_cast_fusion(NVTETensor input, NVTETensor* outputs,
                                               NVTETensor matrix, const size_t* splits,
                                               size_t count, NVTEQuantizationConfig config,
                                               NVTETensor workspace, cudaStream_t stream) {
  guard(__func__, [&] {
    // In 2.11 the stream had this place, so such a caller's last argument is garbage.
    if (tensors.find(workspace) == nullptr) {
      refuse(
          "workspace is {}, which is no tensor. This call's arguments have changed, so compile "
          "against Transformer Engine 2.21's headers",
          workspace);
    }
    const Splits all(input, outputs, splits, count);
    if (count == 0) return;
    const Argument leader = all.leader();
    const Staged transform = stage_matrix(matrix);
    CallOptions options(for_transform(config));
    if (all.any_has_data(kNVTEColumnwiseData)) options.set_transform(transform.handle());
    all.run(tilecast_quantize_list, options, stream,
            [&](const Split& split) { return stage_split(split, leader, true); });
  });
}

void nvte_group_nvfp4_quantize_with_amax(NVTETensor input, NVTETensor* outputs,
                                         const size_t* splits, size_t count,
                                         NVTEQuantizationConfig config, cudaStream_t stream) {
  guard(__func__, [&] {
    const Splits all(input, outputs, splits, count);
    if (count == 0) return;
    const Argument leader = all.leader();
    check_settings(settings_of(config), NVTE_NVFP4_1D_SCALING);
    all.run(tilecast_quantize_list, CallOptions(settings_of(config)), stream,
            [&](const Split& split) { return stage_split(split, leader, false); });
  });
}

void nvte_group_nvfp4_compute_amax(NVTETensor input, NVTETensor* outputs, const size_t* splits,
                                   size_t count, cudaStream_t stream) {
  guard(__func__, [&] {
    std::vector<std::tuple<Matrix, Matrix, bool>> steps;
    Splits(input, outputs, splits, count).for_each([&](const Split& split, size_t) {
      const auto [rows, width] = split.values.size;
      for (const bool of_rows : {true, false}) {
        const NamedSlot amaxes = split.output[of_rows ? kNVTEAmax : kNVTEColumnwiseAmax];
        if (amaxes.pointer() == nullptr) continue;
        steps.emplace_back(split.values, amaxes.vector(kNVTEFloat32, of_rows ? rows : width),
                           of_rows);
      }
    });
    all_or_none(steps.size(), [&](size_t i) {
      const auto& [values, amaxes, of_rows] = steps[i];
      compute_line_amaxes(values, amaxes, of_rows, stream);
    });
  });
}

void nvte_quantize_with_hadamard_transform(NVTETensor input, NVTETensor output, NVTETensor matrix,
                                           NVTEQuantizationConfig config, cudaStream_t stream) {
  guard(__func__, [&] {
    const Argument from(input, "input");
    const Argument to(output, "output");
    const Staged source = from.stage();
    const Staged target = to.stage(Role::quantized, describe_nvfp4(to, from.data().size()));
    const Staged transform = stage_matrix(matrix);
    CallOptions options(for_transform(config));
    if (to[kNVTEColumnwiseData].has_data()) options.set_transform(transform.handle());
    check(tilecast_quantize(source.handle(), target.handle(), target.config(options), stream));
  });
}

void nvte_group_hadamard_transform_amax_graph_safe(NVTEGroupedTensor input,
                                                   NVTEGroupedTensor output, int /*mask*/,
                                                   int mask_t, cudaStream_t stream) {
  guard(__func__, [&] {
    const Group from(input, "input");
    const Group to(output, "output");
    const Members members = members_of({to, from});
    Description described;
    described[TILECAST_SLOT_AMAX] = to.numbers(kNVTEGroupedAmax);
    described[TILECAST_SLOT_COLUMNWISE_AMAX] = to.numbers(kNVTEGroupedColumnwiseAmax);
    const bool transforms = described[TILECAST_SLOT_COLUMNWISE_AMAX].present();
    const Native source(Description::of(from.values(to.capacity())), members);
    Native target(described, members);
    check(tilecast_compute_amax(source.handle(), target.handle(),
                                transforms ? target.configure(transform_with(mask_t)) : nullptr,
                                stream));
    check_on_device(members, stream);
  });
}

void nvte_group_hadamard_transform_cast_fusion_graph_safe(
    NVTEGroupedTensor input, NVTEGroupedTensor output, NVTETensor matrix,
    NVTEQuantizationConfig config, NVTETensor /*workspace*/, cudaStream_t stream) {
  guard(__func__, [&] {
    const Group from(input, "input");
    const Group to(output, "output");
    if (to->mode != NVTE_NVFP4_1D_SCALING)
      refuse("output has scaling mode {}, but must be NVFP4 (4)", int{to->mode});
    const Members members = members_of({to, from});
    const Staged transform = stage_matrix(matrix);
    CallOptions options(for_transform(config));
    if (to.capacity().elements() == 0) return;
    if (to[kNVTEGroupedColumnwiseData].has_data()) options.set_transform(transform.handle());
    const Native source(Description::of(from.values(to.capacity())), members);
    Native target(to.describe(), members);
    check(tilecast_quantize(source.handle(), target.handle(), target.configure(options), stream));
    check_on_device(members, stream);
  });
}
