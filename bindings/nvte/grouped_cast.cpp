// Quantizing and dequantizing grouped tensors.
#include "bindings/nvte/activation.h"
#include "bindings/nvte/cast.h"
#include "bindings/nvte/describe.h"
#include "bindings/nvte/grouped_tensor.h"
#include "bindings/nvte/offsets.h"
#include "tilecast/quantize.h"

namespace tilecast::nvte {
namespace {

/// Each member's bias gradient. A grouped view has no entries for a member with no rows, so where
/// rows vary the sums go to the workspace, and from there to their members' places.
class MemberSums {
 public:
  /// In rows of Float32: the sums, and then the count of members with rows before each one.
  static Extents workspace_size(std::int64_t members, std::int64_t width) {
    return {members + ceil_div(members + 1, std::max<std::int64_t>(width, 1)), width};
  }

  MemberSums(const Activation& job, const BiasGradient& bias) : job_(job) {
    const Extents size{job.members.count, job.size().width};
    const NamedSlot dbias = Group(bias.sums, "dbias")[kNVTEGroupedRowwiseData];
    (void)dbias.values();
    sums_ = dbias.reshaped(size);
    const NamedSlot workspace = Argument(bias.workspace, "workspace").data();
    workspace.check_dtype({kNVTEFloat32});
    const Matrix all = workspace.leading(workspace_size(size.rows, size.width));
    packed_ = {all.data, sums_.dtype, size};
    ranks_ = all.at(size.elements(), {1, size.rows + 1});
    ranks_.dtype = TILECAST_DTYPE_INT32;
  }

  [[nodiscard]] std::size_t steps() const { return job_.members.vary() ? 3 : 1; }

  void run(std::size_t step, cudaStream_t stream) const {
    if (job_.size().elements() == 0) {
      if (step == 0)
        check(tilecast_tensor_zero(Native(Description::of(sums_), {}).handle(), stream));
      return;
    }
    if (step == 0) return job_.sum(job_.members.vary() ? packed_ : sums_, stream);
    if (step == 1)
      return RunningSums{.sizes = job_.members.first_dims, .offsets = ranks_, .counts = true}.run(
          stream);
    const Extents each{sums_.size.rows, 1};
    Program(programs::spread_sums,
            {{"out", element_type(sums_.dtype)}, lines("if_noop", job_.noop.present())})
        .run(sums_.size, {packed_, ranks_.at(0, each), ranks_.at(1, each), job_.noop, sums_},
             {static_cast<double>(each.rows)}, stream);
  }

 private:
  Activation job_;
  Matrix sums_;
  Matrix packed_;
  Matrix ranks_;
};

void check_one_width(const Members& members, const char* what) {
  if (members.last_dims.present())
    refuse("last_dims is set, but {} needs members of one width", what);
}

}  // namespace

void quantize_group(NVTEGroupedTensor input_handle, NVTEGroupedTensor output_handle,
                    const Settings& settings, const Fusion& fusion, cudaStream_t stream) {
  const Group input(input_handle, "input");
  const Group output(output_handle, "output");
  const Extents size = output.capacity();
  const Members members =
      members_of({output, input, fusion.gradient ? Group(*fusion.gradient, "grad") : input});
  if (fusion.bias) {
    check_one_width(members, "a bias gradient");
    const Argument workspace(fusion.bias->workspace, "workspace");
    const Extents needed = MemberSums::workspace_size(members.count, size.width);
    if (workspace.data().pointer() == nullptr)
      return workspace.request(kNVTEFloat32, {needed.rows, needed.width});
  }
  check_settings(settings, output->mode);
  Activation job{.fusion = fusion,
                 .input = input.values(size),
                 .noop = noop_flag(settings.noop),
                 .members = members};
  if (fusion.gradient) {
    const Group grad(*fusion.gradient, "grad");
    grad[kNVTEGroupedRowwiseData].check_dtype({input[kNVTEGroupedRowwiseData].dtype()});
    job.gradient = grad.values(size);
  }
  std::optional<MemberSums> sums;
  if (fusion.bias) sums.emplace(job, *fusion.bias);
  const bool square = settings.mxfp8_2d != 0 && output->mode == NVTE_MXFP8_1D_SCALING;
  all_or_none(1 + (sums ? sums->steps() : 0), [&](std::size_t step) {
    if (step > 0) return sums->run(step - 1, stream);
    if (size.elements() == 0) return;
    if (square || fusion.activation != TILECAST_ACTIVATION_NONE)
      return job.quantize(output.describe(), square, stream);
    const CallOptions options(settings);
    const Native source(Description::of(job.input), members);
    Native target(output.describe(), members);
    check(tilecast_quantize(source.handle(), target.handle(), target.configure(options), stream));
  });
  check_on_device(members, stream);
}

// A grouped view cannot take half of each row. But members of whole tiles have the scales of one
// tall matrix, unless those are swizzled.
void quantize_scaled_group(NVTEGroupedTensor input_handle, NVTETensor scales_handle,
                           NVTEGroupedTensor output_handle, const Fusion& fusion,
                           cudaStream_t stream) {
  const Group input(input_handle, "input");
  const Group output(output_handle, "output");
  const NamedSlot scales = Argument(scales_handle, "scales").data();
  const auto [rows, width] = output.capacity();
  const Members members = members_of({output, input});
  check_one_width(members, "a gated activation");
  if (output->mode != NVTE_MXFP8_1D_SCALING)
    refuse("output has scaling mode {}, but must be MXFP8 (1)", int{output->mode});
  if (output->swizzled && (members.count > 1 || members.vary())) {
    refuse_blackwell(
        "swizzling each member's scales here, rather than by "
        "nvte_swizzle_grouped_scaling_factors,");
  }
  if (members.count > 1 && !members.vary() && rows % (128 * members.count) != 0) {
    refuse("{} members share {} rows, but each needs a multiple of 128", members.count, rows);
  }
  if (rows * width == 0) return;
  (void)scales.values();
  Description described = output.describe();
  const auto shape_scales = [&](tilecast_slot slot, Extents stored) {
    if (!described[slot].present()) return;
    (void)output[static_cast<NVTEGroupedTensorParam>(slot)].leading(stored);
    described[slot].size = stored;
  };
  const Extents down{round_up(ceil_div(rows, mx_block), 4), round_up(width, 128)};
  shape_scales(TILECAST_SLOT_SCALE_INV,
               {round_up(rows, 128), round_up(ceil_div(width, mx_block), 4)});
  shape_scales(TILECAST_SLOT_COLUMNWISE_SCALE_INV, output->swizzled ? down.transposed() : down);
  Activation{.fusion = fusion,
             .input = input.values({rows, 2 * width}),
             .scales = scales.leading({rows, 1})}
      .quantize(described, false, stream);
  check_on_device(members, stream);
}

}  // namespace tilecast::nvte

using namespace tilecast::nvte;

void nvte_group_dequantize(NVTEGroupedTensor input, NVTEGroupedTensor output, cudaStream_t stream) {
  guard(__func__, [&] {
    const Group from(input, "input");
    const Group to(output, "output");
    const Members members = members_of({from, to});
    if (from.capacity().elements() == 0) return;
    const Native source(from.describe(), members);
    const Native target(Description::of(to.values(from.capacity())), members);
    check(tilecast_dequantize(source.handle(), target.handle(), stream));
    check_on_device(members, stream);
  });
}

void nvte_group_requantize(NVTETensor /*input*/, NVTETensor /*output*/, NVTETensor /*offsets*/,
                           NVTETensor /*dequantized*/, NVTEQuantizationConfig /*config*/,
                           cudaStream_t /*stream*/) {
  guard(__func__, [] {
    refuse_blackwell(
        "the fusion of nvte_group_dequantize, nvte_group_quantize and "
        "nvte_swizzle_grouped_scaling_factors");
  });
}
