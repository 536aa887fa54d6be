#include "bindings/nvte/activation.h"

#include <algorithm>
#include <cmath>

#include "bindings/nvte/error.h"
#include "tilecast/tilecast.hpp"

namespace tilecast::nvte {
namespace {

std::string float_literal(float value) {
  return fmt::format("0x{:08X}", std::bit_cast<std::uint32_t>(value));
}

/// The blanks and the first views of a program that starts with activation_result.
struct ActivationLaunch {
  explicit ActivationLaunch(const Activation& job) {
    const bool backward = job.gradient.present();
    const bool gated = job.fusion.gated;
    const bool halves = gated && backward;
    const bool weighted = job.scales.present();
    Matrix first = job.input;
    if (gated) {
      first.stride = first.size.width;
      first.size.width /= 2;
    }
    const std::int64_t half = first.size.width;
    const char* result =
        backward ? (gated ? "of_either" : "of_gate") : (weighted ? "weighted" : "value");
    blanks = {{"activation_views", programs::activation_views},
              {"activation_result", programs::activation_result},
              {"in", element_type(first.dtype)},
              {"widen", conversion(first.dtype)},
              {"weight", element_type(job.scales.dtype)},
              {"widen_weight", conversion(job.scales.dtype)},
              {"wrap", halves ? fmt::format(", wrap = {}", half) : ""},
              {"half", halves ? half : 0},
              {"result", result},
              lines("if_backward", backward),
              lines("if_halves", halves),
              lines("if_weighted", weighted),
              lines("if_noop", job.noop.present())};
    add_curve(blanks, job.fusion);
    views = {{first, job.members},
             gated ? first.at(half, first.size) : Matrix(),
             {job.gradient, job.members},
             job.scales,
             job.noop};
  }

  void add(std::initializer_list<Blank> more) { blanks.insert(blanks.end(), more); }
  /// With the lines of `flag`, if it is present.
  void add(const char* flag, const View& view) {
    blanks.push_back(lines(flag, view.matrix.present()));
    views.push_back(view);
  }

  Blanks blanks;
  std::vector<View> views;
};

void add_per_tensor(ActivationLaunch& launch, const Description& output, const Members& members) {
  const Matrix& inverse = output[TILECAST_SLOT_SCALE_INV];
  const Matrix& other = output[TILECAST_SLOT_COLUMNWISE_SCALE_INV];
  launch.add("if_rowwise", {output[TILECAST_SLOT_DATA], members});
  launch.add("if_columnwise", {output[TILECAST_SLOT_COLUMNWISE_DATA], members});
  launch.add("if_scale", {output[TILECAST_SLOT_SCALE], members});
  launch.add("if_amax", {output[TILECAST_SLOT_AMAX], members});
  launch.add("if_inverse", {inverse, members});
  launch.add("if_columnwise_inverse", {other == inverse ? Matrix() : other, members});
}

void add_mxfp8(ActivationLaunch& launch, const Description& output, const Members& members) {
  const bool swizzled = output.layout == TILECAST_SCALES_SWIZZLED_128X4;
  const bool padded = output.layout != TILECAST_SCALES_ROW_MAJOR;
  const std::string packing = swizzled ? ", packing = swizzled_128x4" : "";
  launch.add(
      {{"rowwise_layout", padded ? packing + ", pad = [128, 4]" : ""},
       {"columnwise_layout",
        padded ? fmt::format("{}, transposed = {}, pad = [4, 128]", packing, swizzled) : ""}});
  launch.add("if_rowwise", {output[TILECAST_SLOT_DATA], members});
  launch.views.emplace_back(output[TILECAST_SLOT_SCALE_INV], members);
  launch.add("if_columnwise", {output[TILECAST_SLOT_COLUMNWISE_DATA], members});
  launch.views.emplace_back(output[TILECAST_SLOT_COLUMNWISE_SCALE_INV], members);
  launch.add("if_amax", {output[TILECAST_SLOT_AMAX], members});
}

}  // namespace

void check_numbers(const Fusion& fusion) {
  if (!fusion.numbers) return;
  const auto [limit, alpha, offset] = *fusion.numbers;
  if (fusion.activation == TILECAST_ACTIVATION_SITU) {
    if (alpha > 0 && limit > 0 && std::isfinite(alpha) && std::isfinite(limit)) return;
    refuse("beta1 and beta2 are {} and {}, but must be finite and above 0", alpha, limit);
  }
  if (std::isnan(limit) || std::isnan(alpha) || std::isnan(offset)) {
    refuse("limit, alpha and offset are {}, {} and {}, but none may be NaN", limit, alpha, offset);
  }
}

void add_curve(Blanks& blanks, const Fusion& fusion) {
  check_numbers(fusion);
  const tilecast_activation_info& info = *tilecast_activation_table(fusion.activation);
  const Numbers numbers = fusion.numbers.value_or(Numbers{info.limit, info.alpha});
  const char* curve = programs::curve_built_in;
  if (fusion.activation == TILECAST_ACTIVATION_NONE) curve = programs::curve_none;
  if (fusion.activation == TILECAST_ACTIVATION_CLAMPED_SWIGLU) curve = programs::curve_clamped;
  if (fusion.sigmoid) curve = programs::curve_sigmoid;
  const bool rectifies = fusion.activation == TILECAST_ACTIVATION_RELU ||
                         fusion.activation == TILECAST_ACTIVATION_SRELU;
  blanks.insert(blanks.end(), {{"curve", curve},
                               {"name", info.name},
                               {"alpha", float_literal(numbers.alpha)},
                               {"limit", float_literal(numbers.limit)},
                               {"offset", float_literal(numbers.offset)},
                               lines("if_gated", fusion.gated),
                               lines("if_rectifies", rectifies)});
}

Extents Activation::size() const {
  const bool narrows = fusion.gated && !gradient.present();
  return {input.size.rows, input.size.width / (narrows ? 2 : 1)};
}

void Activation::quantize(const Description& output, bool square, cudaStream_t stream) const {
  const bool mx = output.recipe == TILECAST_RECIPE_MXFP8;
  if (!mx && output.recipe != TILECAST_RECIPE_PER_TENSOR) {
    refuse("output is {}, but for this activation must be per-tensor or MXFP8",
           recipe_info(output.recipe).name);
  }
  const Matrix& rowwise = output[TILECAST_SLOT_DATA];
  const tilecast_dtype dtype =
      (rowwise.present() ? rowwise : output[TILECAST_SLOT_COLUMNWISE_DATA]).dtype;
  const bool fp8 = dtype == TILECAST_DTYPE_E4M3 || dtype == TILECAST_DTYPE_E5M2;
  const bool wide =
      dtype == TILECAST_DTYPE_FP32 || dtype == TILECAST_DTYPE_FP16 || dtype == TILECAST_DTYPE_BF16;
  if (!fp8 && (mx || !wide))
    refuse("output's data must be FP8{}", mx ? "" : ", Float32, Float16 or BFloat16");
  if (size().elements() == 0) return;
  ActivationLaunch launch(*this);
  launch.add(
      {{"out", element_type(dtype)}, {"narrow", conversion(dtype)}, lines("if_square", square)});
  (mx ? add_mxfp8 : add_per_tensor)(launch, output, members);
  Program(mx ? programs::activate_to_mxfp8 : programs::activate_to_tensor, launch.blanks)
      .run(size(), launch.views, {}, stream);
}

void Activation::sum(const Matrix& sums, cudaStream_t stream) const {
  const Extents tile = tile_of_whole_columns(size().rows / (members.vary() ? 1 : members.count));
  ActivationLaunch launch(*this);
  launch.add({{"rows", tile.rows},
              {"columns", tile.width},
              {"out", element_type(sums.dtype)},
              {"narrow", conversion(sums.dtype)}});
  launch.views.emplace_back(sums, members);
  Program(programs::activate_and_sum, launch.blanks).run(size(), launch.views, {}, stream);
}

}  // namespace tilecast::nvte
