// Operations on grouped tensors, whose slots are no longer than the original's callers make them.
#include <transformer_engine/activation.h>
#include <transformer_engine/cast.h>
#include <transformer_engine/hadamard_transform.h>
#include <transformer_engine/recipe.h>
#include <transformer_engine/swizzle.h>

#include <cstdlib>
#include <numeric>

#include "tests/fusions/reference.h"
#include "tests/nvte/harness.h"
#include "tests/reference/hadamard.h"
#include "tests/support/integers.h"

namespace tilecast::test {
namespace {

using Parts = std::vector<Matrix>;

/// The matrices that `make(i)` gives, back to back in one row.
Matrix joined(size_t count, const auto& make) {
  Matrix all{make(0).dtype, 1, 0, {}};
  for (size_t i = 0; i < count; ++i) {
    const Matrix part = make(i);
    all.codes.insert(all.codes.end(), part.codes.begin(), part.codes.end());
  }
  all.width = int64_t(all.codes.size());
  return all;
}

Matrix joined(const Parts& parts) {
  return joined(parts.size(), [&](size_t i) { return parts[i]; });
}

/// The members' sizes. A single entry is all members' alike.
class Cut {
 public:
  Cut(size_t count, const std::vector<int64_t>& rows, const std::vector<int64_t>& widths)
      : count(count), rows_(rows), widths_(widths), offsets_(std::vector<int64_t>(count + 1)) {
    std::vector<int64_t> offsets{0};
    for (size_t i = 0; i < count; ++i)
      offsets.push_back(offsets.back() + size(rows_, i) * size(widths_, i));
    offsets_.write(offsets);
    const int64_t all = offsets.back();
    shape = widths.size() == 1 ? shape_of(all / widths[0], widths[0])
            : rows.size() == 1 ? shape_of(rows[0], all / rows[0])
                               : shape_of(1, all);
  }

  [[nodiscard]] Parts drawn(tilecast_dtype dtype, uint64_t seed = 1) const {
    Parts parts;
    for (size_t i = 0; i < count; ++i)
      parts.push_back(draw(dtype, size(rows_, i), size(widths_, i), 10 * seed + i));
    return parts;
  }

  void describe(GroupedTensorWrapper& group) const {
    const bool rows_vary = rows_.read().size() > 1;
    const bool widths_vary = widths_.read().size() > 1;
    if (rows_vary) group.set_first_dims(rows_.buffer().data, DType::kInt64, Shape{count});
    if (widths_vary) group.set_last_dims(widths_.buffer().data, DType::kInt64, Shape{count});
    if (rows_vary || widths_vary)
      group.set_tensor_offsets(offsets_.buffer().data, DType::kInt64, Shape{count + 1});
  }

  size_t count;
  Shape shape;

 private:
  static int64_t size(const Integers& sizes, size_t i) {
    const std::vector<int64_t> all = sizes.read();
    return all[all.size() == 1 ? 0 : i];
  }

  Integers rows_;
  Integers widths_;
  Integers offsets_;
};

/// A grouped tensor over a plain one's slots, as they are when it is passed.
struct Grouped : Handle {
  Grouped(size_t count, const Shape& shape, NVTEScalingMode mode = NVTE_DELAYED_TENSOR_SCALING)
      : Handle(mode), group(count, shape, mode) {}
  /// An input, which leaves the dims to the other tensor.
  Grouped(const Cut& cut, const Parts& values) : Grouped(cut.count, cut.shape) {
    give(kNVTERowwiseData, joined(values));
  }

  NVTEGroupedTensor operator*() {
    for (int param = 0; param <= kNVTEColumnwiseAmax; ++param) {
      const NVTEBasicTensor slot = wrapper.get_parameter(static_cast<NVTETensorParam>(param));
      nvte_set_grouped_tensor_param(group.data(), static_cast<NVTEGroupedTensorParam>(param), &slot,
                                    sizeof slot);
    }
    return group.data();
  }

  GroupedTensorWrapper group;
};

Scheme padded(Scheme scheme) {
  if (scheme.layout == TILECAST_SCALES_ROW_MAJOR) scheme.layout = TILECAST_SCALES_PADDED;
  return scheme;
}

/// Each member has a scale, or amaxes, of its own.
Scheme for_member(Scheme scheme, size_t i) {
  for (auto* number : {&scheme.scale, &scheme.global_amax, &scheme.columnwise_global_amax}) {
    if (*number) **number += float(i);
  }
  return padded(scheme);
}

Grouped grouped_output(const Cut& cut, const Parts& values, const Scheme& scheme,
                       bool square = false) {
  std::vector<Result> results;
  results.reserve(cut.count);
  for (size_t i = 0; i < cut.count; ++i) {
    results.push_back(
        square ? quantize_in_squares(values[i], padded(scheme))
               : reference::quantize_fully(values[i], values[i].dtype, for_member(scheme, i)));
  }
  Grouped output(cut.count, cut.shape, mode_of(scheme));
  cut.describe(output.group);
  output.group.set_with_gemm_swizzled_scales(scheme.layout == TILECAST_SCALES_SWIZZLED_128X4);
  const auto add = [&](Quantized Result::* direction, NVTETensorParam data,
                       NVTETensorParam inverse) {
    output.expect(data, joined(cut.count, [&](size_t i) { return (results[i].*direction).data; }));
    if (!scheme.is_per_tensor()) {
      output.expect(inverse,
                    joined(cut.count, [&](size_t i) { return (results[i].*direction).scale_inv; }));
    }
  };
  if (scheme.rowwise) add(&Result::rowwise, kNVTERowwiseData, kNVTERowwiseScaleInv);
  if (scheme.has_columnwise())
    add(&Result::columnwise, kNVTEColumnwiseData, kNVTEColumnwiseScaleInv);
  const auto each = [&](std::optional<float> Scheme::* number, bool inverted = false) {
    return joined(cut.count, [&](size_t i) {
      const float value = *(for_member(scheme, i).*number);
      return Matrix::scalar(inverted ? 1 / value : value);
    });
  };
  if (scheme.scale) {
    output.give(kNVTEScale, each(&Scheme::scale))
        .give(kNVTERowwiseScaleInv, each(&Scheme::scale, true));
    output.declare(kNVTEColumnwiseScaleInv, output.pointer(kNVTERowwiseScaleInv), fp32,
                   {cut.count});
  }
  if (scheme.global_amax) {
    output.give(kNVTEAmax, each(&Scheme::global_amax))
        .give(kNVTEColumnwiseAmax, each(&Scheme::columnwise_global_amax));
  }
  return output;
}

Cut ragged() { return {4, {128, 0, 256, 128}, {width}}; }

void expect_round_trip(const Cut& cut, const Scheme& scheme) {
  SCOPED_TRACE(name_of(scheme.recipe));
  const Parts x = cut.drawn(bf16);
  Grouped codes = grouped_output(cut, x, scheme);
  nvte_group_quantize(*Grouped(cut, x), *codes, nullptr, nullptr);
  EXPECT_TRUE(codes.as_expected());
  Grouped values(cut.count, cut.shape);
  values.expect(kNVTERowwiseData, joined(cut.count, [&](size_t i) {
                  return reference::dequantize(reference::quantize(x[i], for_member(scheme, i)),
                                               for_member(scheme, i), bf16);
                }));
  nvte_group_dequantize(*codes, *values, nullptr);
  EXPECT_TRUE(values.as_expected());
}

TEST(NvteGroups, EveryModeWithRowsThatVary) {
  Scheme square_rows = squares;
  square_rows.columnwise = Columnwise::no;
  for (const Scheme& scheme : {per_tensor, mxfp8, swizzled(mxfp8), gemm_ready, square_rows, nvfp4})
    expect_round_trip(ragged(), scheme);
}

TEST(NvteGroups, ColumnwiseSquaresNeedRoomForAnyCut) {
  const Cut cut = ragged();
  const Parts x = cut.drawn(bf16);
  Grouped codes = grouped_output(cut, x, squares);
  EXPECT_TRUE(throws([&] { nvte_group_quantize(*Grouped(cut, x), *codes, nullptr, nullptr); },
                     {"columnwise_scale_inv", "may need 32"}));
  Matrix roomy = joined(4, [&](size_t i) {
    return reference::quantize_fully(x[i], bf16, padded(squares)).columnwise.scale_inv;
  });
  roomy.codes.resize(roomy.width = 32, UINT32_MAX);
  codes.expect(kNVTEColumnwiseScaleInv, roomy);
  nvte_group_quantize(*Grouped(cut, x), *codes, nullptr, nullptr);
  EXPECT_TRUE(codes.as_expected());
}

TEST(NvteGroups, EveryWayToCut) {
  expect_round_trip({2, {128}, {width}}, squares);
  expect_round_trip({3, {5, 0, 33}, {45}}, per_tensor);
  expect_round_trip({2, {128}, {256, 128}}, mxfp8);
  expect_round_trip({2, {128, 256}, {256, 128}}, mxfp8);
}

/// Whether `call` traps with `words`. On a GPU that spoils the context, so it runs in a child.
void expect_trap(const auto& call, const char* words) {
  if (!on_gpu()) {
    EXPECT_TRUE(throws(call, {"trapped", words}));
    return;
  }
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto finish = [&] {
    call();
    std::_Exit(tilecast_stream_synchronize(device(), nullptr));
  };
  EXPECT_EXIT(finish(), testing::ExitedWithCode(TILECAST_ERROR_DEVICE), words);
}

TEST(NvteGroups, AMemberThatIsNotWholeTilesTraps) {
  const auto expect_traps = [](const Cut& whole, const Cut& odd, const char* words) {
    // The slots are those that a caller makes for any cut of this capacity.
    const Parts x = whole.drawn(bf16);
    Grouped codes = grouped_output(whole, x, mxfp8);
    odd.describe(codes.group);
    Grouped values(whole, x);
    expect_trap([&] { nvte_group_quantize(*values, *codes, nullptr, nullptr); }, words);
    expect_trap([&] { nvte_group_dequantize(*codes, *values, nullptr); }, words);
  };
  expect_traps({2, {128, 128}, {width}}, {2, {160, 96}, {width}},
               "first_dims_must_be_multiples_of_128");
  expect_traps({2, {128}, {128, 128}}, {2, {128}, {96, 160}}, "last_dims_must_be_multiples_of_128");
}

TEST(NvteGroups, Mxfp8InSquares) {
  const Cut cut = ragged();
  const Parts x = cut.drawn(bf16);
  Grouped codes = grouped_output(cut, x, swizzled(mxfp8), true);
  QuantizationConfigWrapper config;
  config.set_mxfp8_2d_quantization(true);
  nvte_group_quantize(*Grouped(cut, x), *codes, config, nullptr);
  EXPECT_TRUE(codes.as_expected());
}

TEST(NvteGroups, CurrentScaling) {
  const Cut cut(3, {5, 0, 33}, {45});
  const Parts x = cut.drawn(bf16);
  const auto each = [&](auto of) {
    return joined(3, [&](size_t i) { return Matrix::scalar(of(reference::amax(x[i]))); });
  };
  const auto scale = [](float amax) { return amax == 0 ? 1 : 448 / amax; };
  for (const float skip : {1.0F, 0.0F}) {
    Grouped output(3, cut.shape);
    cut.describe(output.group);
    output.declare(kNVTERowwiseData, nullptr, e4m3, cut.shape)
        .expect(kNVTEAmax, each([](float amax) { return amax; }))
        .expect(kNVTEScale, each(scale))
        .expect(kNVTERowwiseScaleInv, each([&](float amax) { return 1 / scale(amax); }));
    const Handle flag(Matrix::scalar(skip));
    QuantizationConfigWrapper config;
    config.set_noop_tensor(flag);
    nvte_group_compute_amax_with_config(*Grouped(cut, x), *output, config, nullptr);
    nvte_group_compute_scale_from_amax(*output, config, nullptr);
    EXPECT_TRUE(skip == 1 ? output.untouched() : output.as_expected());
  }
}

/// `call(output, dbias, workspace)` first asks for memory, and then quantizes and sums `values`.
void expect_member_sums(const Cut& cut, const Parts& values, const Scheme& scheme,
                        const auto& call) {
  Grouped output = grouped_output(cut, values, scheme);
  Grouped dbias(cut.count, {cut.count, cut.shape[1]});
  dbias.expect(kNVTERowwiseData,
               Matrix::zeros(values[0].dtype, int64_t(cut.count), values[0].width));
  TensorWrapper workspace;
  call(*output, *dbias, workspace.data());
  EXPECT_TRUE(output.untouched() && dbias.untouched());
  const Memory memory = provide(workspace);
  call(*output, *dbias, workspace.data());
  EXPECT_TRUE(output.as_expected());
  for (size_t i = 0; i < cut.count; ++i) {
    EXPECT_TRUE(
        within_bounds(rows_of(dbias.read(), int64_t(i), 1), estimate_column_sums(values[i])))
        << i;
  }
}

TEST(NvteGroups, BiasGradients) {
  const auto expect_sums = [](const Cut& cut, const Scheme& scheme) {
    const Parts x = cut.drawn(bf16);
    expect_member_sums(cut, x, scheme, [&](void* y, void* dbias, void* workspace) {
      nvte_group_quantize_dbias(*Grouped(cut, x), y, dbias, workspace, nullptr, nullptr);
    });
  };
  expect_sums(ragged(), gemm_ready);
  expect_sums({2, {128}, {width}}, squares);
  expect_sums({3, {0, 4225, 3}, {45}}, per_tensor);
  expect_sums({2, {0, 0}, {width}}, gemm_ready);
}

struct GroupedFamily {
  decltype(&nvte_gelu) plain, forward;
  decltype(&nvte_dgelu) plain_backward, backward;
  decltype(&nvte_group_quantize_dbias_dgelu) with_sums;
};

class NvteGroupedActivation : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(, NvteGroupedActivation, testing::Range(0, 5));

TEST_P(NvteGroupedActivation, EachMemberGetsThePlainResult) {
  const std::array<GroupedFamily, 5> all{{
      {nvte_gelu, nvte_group_gelu, nvte_dgelu, nvte_group_dgelu, nvte_group_quantize_dbias_dgelu},
      {nvte_silu, nvte_group_silu, nvte_dsilu, nvte_group_dsilu, nvte_group_quantize_dbias_dsilu},
      {nvte_relu, nvte_group_relu, nvte_drelu, nvte_group_drelu, nvte_group_quantize_dbias_drelu},
      {nvte_qgelu, nvte_group_qgelu, nvte_dqgelu, nvte_group_dqgelu,
       nvte_group_quantize_dbias_dqgelu},
      {nvte_srelu, nvte_group_srelu, nvte_dsrelu, nvte_group_dsrelu,
       nvte_group_quantize_dbias_dsrelu},
  }};
  const GroupedFamily& family = all.at(GetParam());
  const Cut cut(3, {128, 0, 128}, {width});
  Parts x = cut.drawn(fp32);
  if (family.plain == nvte_relu) x[0].set(3, 5, NAN);
  const Parts grad = cut.drawn(fp32, 2);
  Parts y;
  Parts dx;
  for (size_t i = 0; i < cut.count; ++i) {
    const Handle result = Handle::expecting(x[i]);
    family.plain(Handle(x[i]), result, nullptr);
    y.push_back(result.read());
    family.plain_backward(Handle(grad[i]), Handle(x[i]), result, nullptr);
    dx.push_back(result.read());
  }
  Grouped forward = grouped_output(cut, y, GetParam() % 2 == 0 ? per_tensor : swizzled(mxfp8));
  family.forward(*Grouped(cut, x), *forward, nullptr);
  EXPECT_TRUE(forward.as_expected());
  Grouped backward = grouped_output(cut, dx, mxfp8);
  family.backward(*Grouped(cut, grad), *Grouped(cut, x), *backward, nullptr);
  EXPECT_TRUE(backward.as_expected());
  expect_member_sums(cut, dx, mxfp8, [&](void* output, void* dbias, void* workspace) {
    family.with_sums(*Grouped(cut, grad), *Grouped(cut, x), output, dbias, workspace, nullptr);
  });
}

TEST(NvteGroups, ScaledSwigluDownTheColumns) {
  Scheme columns = mxfp8;
  columns.rowwise = false;
  for (const bool clamps : {false, true}) {
    // Only one member can be swizzled.
    const Cut cut = clamps ? Cut(1, {256}, {width}) : Cut(3, {128, 0, 128}, {width});
    const Matrix x = draw(bf16, 256, 2 * width);
    const Handle scales(draw(bf16, 1, 256, 2), {256});
    const Handle values = Handle::expecting(Matrix::zeros(bf16, 256, width));
    Grouped input(cut.count, shape_of(256, 2 * width));
    input.give(kNVTERowwiseData, x);
    if (clamps) {
      nvte_scaled_clamped_swiglu(Handle(x), scales, values, 3, 1.25F, 0.5F, 0, nullptr);
      Grouped output = grouped_output(cut, {values.read()}, swizzled(columns));
      nvte_group_scaled_clamped_swiglu(*input, scales, *output, 3, 1.25F, 0.5F, nullptr);
      EXPECT_TRUE(output.as_expected());
      continue;
    }
    nvte_scaled_swiglu(Handle(x), scales, values, 0, nullptr);
    const Matrix y = values.read();
    Grouped output =
        grouped_output(cut, {rows_of(y, 0, 128), rows_of(y, 0, 0), rows_of(y, 128, 128)}, columns);
    nvte_group_scaled_swiglu(*input, scales, *output, nullptr);
    EXPECT_TRUE(output.as_expected());
    output.group.set_with_gemm_swizzled_scales(true);
    EXPECT_TRUE(throws([&] { nvte_group_scaled_swiglu(*input, scales, *output, nullptr); },
                       {"nvte_swizzle_grouped_scaling_factors", "Blackwell"}));
  }
}

TEST(NvteGroups, TheHadamardTransform) {
  const Cut cut = ragged();
  const Parts x = cut.drawn(bf16);
  Grouped amaxes(cut.count, cut.shape, NVTE_NVFP4_1D_SCALING);
  cut.describe(amaxes.group);
  amaxes.expect(kNVTEAmax, joined(4, [&](size_t i) { return Matrix::scalar(amax(x[i])); }));
  amaxes.expect(kNVTEColumnwiseAmax, joined(4, [&](size_t i) {
                  return Matrix::scalar(amax(reference::hadamard(x[i], signs, bf16)));
                }));
  nvte_group_hadamard_transform_amax_graph_safe(*Grouped(cut, x), *amaxes, 0, signs, nullptr);
  EXPECT_TRUE(amaxes.as_expected());

  Scheme scheme = swizzled(nvfp4);
  scheme.hadamard = true;
  scheme.hadamard_signs = signs;
  Grouped output = grouped_output(cut, x, scheme);
  output.declare(kNVTERowwiseData, output.pointer(), e2m1, {512 * width / 2});
  nvte_group_hadamard_transform_cast_fusion_graph_safe(*Grouped(cut, x), *output,
                                                       transform_matrix(signs), nullptr,
                                                       Handle(Matrix::scalar(0)), nullptr);
  EXPECT_TRUE(output.as_expected());
}

/// A tensor with only scales, as the original's callers pass it.
Grouped scales_of(const Cut& cut, const Parts& x, const Scheme& scheme, bool given) {
  Grouped tensor(cut.count, cut.shape, NVTE_MXFP8_1D_SCALING);
  cut.describe(tensor.group);
  tensor.group.set_with_gemm_swizzled_scales(scheme.layout == TILECAST_SCALES_SWIZZLED_128X4);
  for (const NVTETensorParam param : {kNVTERowwiseScaleInv, kNVTEColumnwiseScaleInv}) {
    const Matrix all = joined(cut.count, [&](size_t i) {
      const Result result = reference::quantize_fully(x[i], bf16, scheme);
      return (param == kNVTERowwiseScaleInv ? result.rowwise : result.columnwise).scale_inv;
    });
    given ? tensor.give(param, all) : tensor.expect(param, all);
  }
  return tensor;
}

/// Values of many sizes, so that the scales differ.
Parts varied(Parts parts) {
  Random random(1);
  for (Matrix& part : parts) {
    for (uint32_t& code : part.codes)
      code = reference::encode(
          bf16, std::ldexp(1.0F, random.one_in(24) ? int(random.between(0, 60)) : 0));
  }
  return parts;
}

TEST(NvteGroups, SwizzleAndBack) {
  const auto expect_both_ways = [](const Cut& cut) {
    const Parts x = varied(cut.drawn(bf16));
    Grouped there = scales_of(cut, x, swizzled(mxfp8), false);
    Grouped back = scales_of(cut, x, padded(mxfp8), false);
    nvte_swizzle_grouped_scaling_factors(*scales_of(cut, x, padded(mxfp8), true), *there, nullptr);
    nvte_unswizzle_grouped_scaling_factors(*there, *back, nullptr);
    EXPECT_TRUE(there.as_expected());
    EXPECT_TRUE(back.as_expected());
  };
  expect_both_ways(ragged());
  expect_both_ways({3, {144}, {width}});
  expect_both_ways({2, {128, 256}, {256, 128}});

  const Cut three(3, {160}, {width});
  const Parts x = varied(three.drawn(bf16));
  Matrix tall = joined(x);
  tall.rows = 480;
  tall.width = width;
  Grouped flat = scales_of({1, {480}, {width}}, {tall}, padded(mxfp8), true);
  flat.group = GroupedTensorWrapper(3, three.shape, NVTE_MXFP8_1D_SCALING);
  Grouped there = scales_of(three, x, swizzled(mxfp8), false);
  nvte_swizzle_grouped_scaling_factors(*flat, *there, nullptr);
  EXPECT_TRUE(there.as_expected());
}

TEST(NvteGroups, RefuseBeforeTheyWrite) {
  const Cut cut = ragged();
  const Parts x = cut.drawn(bf16);
  Grouped input(cut, x);
  Grouped output = grouped_output(cut, x, mxfp8);
  const auto quantize = [&] { nvte_group_quantize(*input, *output, nullptr, nullptr); };
  EXPECT_TRUE(
      throws([&] { nvte_group_quantize(*Grouped(3, cut.shape), *output, nullptr, nullptr); },
             {"input has 3 members"}));
  EXPECT_TRUE(throws([&] { nvte_group_quantize(Handle(x[0]), *output, nullptr, nullptr); },
                     {"no grouped tensor"}));
  Grouped dbias(4, {4, width});
  dbias.declare(kNVTERowwiseData, nullptr, bf16, {4, width});
  EXPECT_TRUE(throws(
      [&] {
        nvte_group_quantize_dbias(*input, *output, *dbias, Handle(Matrix::zeros(fp32, 5, width)),
                                  nullptr, nullptr);
      },
      {"address is null"}));
  output.declare(kNVTERowwiseScaleInv, output.pointer(kNVTERowwiseScaleInv), e8m0, {512 * 8 - 1});
  EXPECT_TRUE(throws(quantize, {"output.scale_inv", "4096"}));
  EXPECT_TRUE(output.untouched());
  EXPECT_TRUE(throws(
      [&] { nvte_group_requantize(Handle(), Handle(), Handle(), nullptr, nullptr, nullptr); },
      {"nvte_group_requantize: ", "Blackwell"}));
}

}  // namespace
}  // namespace tilecast::test
