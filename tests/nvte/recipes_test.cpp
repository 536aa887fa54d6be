// The steps of recipes, shards of a matrix, and the Hadamard transform.
#include <transformer_engine/cast.h>
#include <transformer_engine/hadamard_transform.h>
#include <transformer_engine/recipe.h>

#include <bit>
#include <cfloat>
#include <cmath>

#include "tests/nvte/harness.h"
#include "tests/reference/hadamard.h"

namespace tilecast::test {
namespace {

using reference::amax;
using reference::divide_up;

Matrix floats(int64_t rows, const std::vector<float>& values) {
  Matrix matrix{fp32, rows, std::ssize(values) / rows, {}};
  for (const float value : values) matrix.codes.push_back(std::bit_cast<uint32_t>(value));
  return matrix;
}

TEST(NvteRecipe, AmaxAndScale) {
  const Matrix x = draw(bf16, 32, width);
  for (const float value : {1.0F, 0.0F}) {
    const Handle flag(Matrix::scalar(value));
    QuantizationConfigWrapper config;
    config.set_noop_tensor(flag);
    config.set_force_pow_2_scales(true);
    Handle output;
    output.declare(kNVTERowwiseData, nullptr, e5m2, {32, width})
        .expect(kNVTEScale, Matrix::scalar(4096));
    output.give(kNVTEAmax, Matrix::scalar(99)).ends_with(kNVTEAmax, Matrix::scalar(amax(x)));
    nvte_compute_amax_with_config(Handle(x), output, config, nullptr);
    nvte_compute_scale_from_amax(output, config, nullptr);
    EXPECT_TRUE(value == 1 ? output.untouched() : output.as_expected());
    EXPECT_TRUE(
        throws([&] { nvte_compute_scale_from_amax(output, nullptr, nullptr); }, {"config"}));
  }
  Handle columnwise(NVTE_NVFP4_1D_SCALING);
  EXPECT_TRUE(throws([&] { nvte_compute_amax(Handle(x), columnwise, nullptr); }, {"output.amax"}));
  columnwise.expect(kNVTEColumnwiseAmax, Matrix::scalar(amax(x)));
  nvte_compute_amax(Handle(x), columnwise, nullptr);
  EXPECT_TRUE(columnwise.as_expected());
}

TEST(NvteRecipe, DelayedScaling) {
  const Matrix before = floats(3, {2, 0, 7, 0, 4, 0});
  const Matrix after = floats(3, {0, 0, 4, 0, 2, 0});
  Handle history(before);
  Handle scale(floats(1, {5, 5}), {2});
  const Handle new_history = Handle::expecting(after);
  const Handle new_scale = Handle::expecting(floats(1, {32, 5}), {2});
  const auto update = [&](NVTETensor to, NVTETensor scales, const char* algorithm,
                          NVTEDType dtype) {
    nvte_delayed_scaling_recipe_amax_and_scale_update(history, scale, to, scales, algorithm, dtype,
                                                      1, nullptr);
  };
  update(new_history, new_scale, "max", kNVTEFloat8E4M3);
  EXPECT_TRUE(new_history.as_expected() && new_scale.as_expected() && history.untouched());
  EXPECT_TRUE(
      throws([&] { update(history, scale, "mean", kNVTEFloat8E4M3); }, {"mean", "most_recent"}));
  update(history, scale, "most_recent", kNVTEFloat8E5M2);
  EXPECT_TRUE(history.ends_with(kNVTERowwiseData, after).as_expected());
  EXPECT_TRUE(scale.ends_with(kNVTERowwiseData, floats(1, {14336, 5})).as_expected());
}

TEST(NvteRecipe, AnInfiniteMargin) {
  for (const auto& [margin, result] : {std::pair(INFINITY, 0.0F), {-INFINITY, FLT_MAX}}) {
    const Handle history(floats(3, {2, 0, 7, 0, 4, 0}));
    Handle scale(floats(1, {5, 5}), {2});
    nvte_delayed_scaling_recipe_amax_and_scale_update(history, scale, history, scale, "max",
                                                      kNVTEFloat8E4M3, margin, nullptr);
    EXPECT_TRUE(scale.ends_with(kNVTERowwiseData, floats(1, {result, 5})).as_expected());
  }
}

TEST(NvteRecipe, DelayedScalingAfterAReduction) {
  for (const bool reduced : {true, false}) {
    Handle first(floats(3, {2, 0, 7, 1, 4, 3}));
    Handle second(floats(3, {1, 2, 4}));
    Handle first_scale(floats(1, {5, 5}));
    Handle second_scale(floats(1, {5}));
    const auto update = [&](const Handle& buffer) {
      nvte_delayed_scaling_recipe_amax_and_scale_update_after_reduction(
          buffer, {first, second}, {first_scale, second_scale}, "max", kNVTEFloat8E4M3, 0, nullptr);
    };
    EXPECT_TRUE(throws([&] { update(Handle(floats(1, {1, 1}))); }, {"buffer has 2", "need 3"}));
    void* const address = second_scale.pointer();
    second_scale.declare(kNVTERowwiseData, nullptr, fp32, {1});
    EXPECT_TRUE(throws([&] { update(Handle()); }, {"member 1: ", "address is null"}));
    EXPECT_TRUE(first.untouched() && first_scale.untouched());
    second_scale.declare(kNVTERowwiseData, address, fp32, {1});
    update(reduced ? Handle(floats(1, {0, 0, 8})) : Handle());
    first.ends_with(kNVTERowwiseData, floats(3, {0, 0, 4, 1, 2, 3}));
    first_scale.ends_with(kNVTERowwiseData, floats(1, {64, 5}));
    second.ends_with(kNVTERowwiseData, floats(3, {0, 4, reduced ? 8.0F : 1}));
    second_scale.ends_with(kNVTERowwiseData, floats(1, {reduced ? 56.0F : 112}));
    for (const Handle* tensor : {&first, &first_scale, &second, &second_scale})
      EXPECT_TRUE(tensor->as_expected());
  }
}

TEST(NvteRecipe, TheFactorOfAnNvfp4Product) {
  Handle a(NVTE_NVFP4_1D_SCALING);
  a.give(kNVTEAmax, Matrix::scalar(3.3F)).give(kNVTEColumnwiseAmax, Matrix::scalar(7.1F));
  for (const bool rowwise : {true, false}) {
    const Handle factor = Handle::expecting(
        Matrix::scalar(0.7F * 3.3F * (rowwise ? 3.3F : 7.1F) * (1.0F / (2688 * 2688))));
    nvte_nvfp4_compute_per_tensor_scale(a, true, a, rowwise, 0.7F, factor, nullptr);
    EXPECT_TRUE(factor.as_expected());
  }
  a.wrapper.set_nvfp4_e4m3_max(256);
  const Handle factor = Handle::expecting(Matrix::scalar(0.7F * 3.3F * (1.0F / (6 * 256))));
  nvte_nvfp4_compute_per_tensor_scale(a, true, Handle(NVTE_NVFP4_1D_SCALING), true, 0.7F, factor,
                                      nullptr);
  EXPECT_TRUE(factor.as_expected());
}

/// Some elements of a matrix of 300 rows, between guards that would spoil any amax.
struct Shard {
  static constexpr int64_t rows = 300;

  Shard(tilecast_dtype dtype, int64_t first, int64_t length)
      : start(first),
        values(draw(dtype, 1, length)),
        memory(DeviceMatrix::input(values, {.offset = 16})),
        tensor(memory.buffer().data, Shape{size_t(length)}, static_cast<DType>(dtype)) {}

  Matrix amaxes(tilecast_dtype dtype, int64_t block_rows, int64_t block_width) const {
    Matrix grid = Matrix::zeros(dtype, divide_up(rows, block_rows), divide_up(width, block_width));
    for (int64_t i = 0; i < values.width; ++i) {
      const int64_t row = (start + i) / width / block_rows;
      const int64_t column = (start + i) % width / block_width;
      grid.set(row, column, std::max(grid.value(row, column), std::abs(values.value(0, i))));
    }
    return grid;
  }

  /// `factor(row, column)` is an element's scale.
  Handle codes(tilecast_dtype dtype, auto factor) const {
    Matrix result = Matrix::zeros(dtype, 1, values.width);
    for (int64_t i = 0; i < values.width; ++i) {
      result.set(0, i, values.value(0, i) * factor((start + i) / width, (start + i) % width));
    }
    return Handle::expecting(relabelled(result, bytes), {size_t(values.width)});
  }

  int64_t start;
  Matrix values;
  DeviceMatrix memory;
  TensorWrapper tensor;
};

std::vector<Shard> shards() {
  std::vector<Shard> all;
  all.emplace_back(bf16, 0, Shard::rows * width);
  all.emplace_back(bf16, 130 * width + 48, 131 * width + 16);
  all.emplace_back(bf16, 7 * width, 0);
  all.emplace_back(fp32, 127 * width + 131, 203);
  return all;
}

TEST(NvtePartial, Fp8Blocks) {
  for (const Shard& shard : shards()) {
    const Matrix largest = shard.amaxes(fp32, 128, 128);
    const Matrix scales = draw(fp32, 3, 2);
    const auto expect_strides = [&](size_t stride_h, size_t stride_w) {
      const auto strided = [&](const Matrix& grid) {
        Matrix flat = Matrix::zeros(fp32, 1, 24);
        std::ranges::fill(flat.codes, UINT32_MAX);
        for (int64_t i = 0; i < 6; ++i)
          flat.codes[i / 2 * stride_h + i % 2 * stride_w] = grid.codes[i];
        return flat;
      };
      const Handle amaxes = Handle::expecting(strided(largest));
      nvte_fp8_block_scaling_compute_partial_amax(shard.tensor.data(), amaxes, Shard::rows, width,
                                                  stride_h, stride_w, shard.start, 128, nullptr);
      EXPECT_TRUE(amaxes.as_expected()) << shard.start << " " << stride_w;
      const Handle codes =
          shard.codes(e5m2, [&](int64_t i, int64_t j) { return scales.value(i / 128, j / 128); });
      nvte_fp8_block_scaling_partial_cast(shard.tensor.data(), codes, Handle(strided(scales)),
                                          Shard::rows, width, stride_h, stride_w, shard.start, 128,
                                          kNVTEFloat8E5M2, nullptr);
      EXPECT_TRUE(codes.as_expected()) << shard.start << " " << stride_w;
    };
    expect_strides(4, 1);
    if (shard.values.dtype == fp32) continue;
    expect_strides(1, 4);
    expect_strides(7, 3);
  }
  // With these strides each row of blocks is a launch, and only the second's amax is in its input.
  const Handle memory(draw(fp32, 1, 1024 + 256 * width));
  float* const start_of_memory = static_cast<float*>(memory.pointer());
  const TensorWrapper values(start_of_memory + 1024, Shape{256 * width}, DType::kFloat32);
  const TensorWrapper grid(start_of_memory, Shape{4}, DType::kFloat32);
  EXPECT_TRUE(throws(
      [&] {
        nvte_fp8_block_scaling_compute_partial_amax(values.data(), grid.data(), 256, width,
                                                    1024 + 128 * width, 3, 0, 128, nullptr);
      },
      {"overlaps"}));
  EXPECT_TRUE(memory.untouched());

  const Handle four(draw(fp32, 1, 4));
  const auto run = [&](size_t start, size_t block) {
    nvte_fp8_block_scaling_compute_partial_amax(four, Handle(Matrix::scalar(0)), 2, 3, 1, 1, start,
                                                block, nullptr);
  };
  EXPECT_TRUE(throws([&] { run(3, 128); }, {"starts at 3", "ends at 6"}));
  EXPECT_TRUE(throws([&] { run(0, 64); }, {"block_len is 64"}));
}

// With the steps between them, the shards' casts are that of the whole matrix in 16x16 blocks.
TEST(NvtePartial, Nvfp4Blocks) {
  constexpr int64_t height = 48;
  const Matrix x = draw(bf16, height, width);
  Scheme scheme = nvfp4_rows;
  scheme.nvfp4_2d = true;
  scheme.global_amax = amax(x);
  const Quantized whole = reference::quantize(x, scheme);
  Matrix largest = Matrix::zeros(fp32, 3, 10);
  Matrix wanted = largest;
  for (int64_t i = 0; i < height * width; ++i) {
    const int64_t row = i / width / 16;
    const int64_t column = i % width / 16;
    largest.set(row, column,
                std::max(largest.value(row, column), std::abs(x.value(i / width, i % width))));
    wanted.set(row, column, largest.value(row, column) * (2688 / amax(x) * (1.0F / 6)));
  }
  Matrix stored = relabelled(whole.scale_inv, bytes);
  stored.codes.resize((stored.rows = 128) * stored.width);
  const Handle block_amax(largest);
  const Handle global_amax(Matrix::scalar(amax(x)));
  const auto e4m3_scales = kNVTEFloat8E4M3;

  for (const bool v2 : {false, true}) {
    const Handle globals = Handle::expecting(floats(1, {2688 / 3.3F, 1, FLT_MAX}));
    const Handle amaxes(floats(1, {3.3F, 0, 1e-40F}));
    const std::array scales{Handle::expecting(wanted), Handle::expecting(wanted)};
    const std::array rounded{Handle::expecting(stored), Handle::expecting(stored)};
    const Handle copy = Handle::expecting(global_amax.read());
    if (v2) {
      nvte_nvfp4_compute_global_scale_v2(amaxes, globals, e4m3_scales, nullptr);
      nvte_nvfp4_compute_per_block_scale_v2(block_amax, scales[0], global_amax, e4m3_scales,
                                            nullptr);
      nvte_nvfp4_expand_scale_to_fp8_v2(scales[0], rounded[0], 3, 10, 128, 16, e4m3_scales,
                                        nullptr);
      nvte_nvfp4_fused_scale_v2(block_amax, global_amax, scales[1], rounded[1], copy, 3, 10, 128,
                                16, e4m3_scales, nullptr);
    } else {
      nvte_nvfp4_compute_global_scale(amaxes, globals, nullptr);
      nvte_nvfp4_compute_per_block_scale(block_amax, scales[0], global_amax, nullptr);
      nvte_nvfp4_expand_scale_to_fp8(scales[0], rounded[0], 3, 10, 128, 16, nullptr);
      nvte_nvfp4_fused_scale(block_amax, global_amax, scales[1], rounded[1], copy, 3, 10, 128, 16,
                             nullptr);
    }
    for (const Handle* tensor : {&globals, &scales[0], &scales[1], &rounded[0], &rounded[1], &copy})
      EXPECT_TRUE(tensor->as_expected()) << v2;
    EXPECT_TRUE(throws(
        [&] { nvte_nvfp4_compute_global_scale_v2(amaxes, globals, kNVTEFloat8UE5M3, nullptr); },
        {"Float8UE5M3", "Blackwell"}));
  }

  const Handle global_scale(Matrix::scalar(2688 / amax(x)));
  const auto part = [](const Matrix& all, int64_t start, int64_t length) {
    return Matrix{
        all.dtype, 1, length, {all.codes.begin() + start, all.codes.begin() + start + length}};
  };
  for (const auto& [start, length] :
       {std::pair<int64_t, int64_t>(15 * width + 48, 3216), {4974, 2702}}) {
    const Handle shard(part(x, start, length));
    Handle codes = Handle::expecting(part(whole.data, start, length));
    codes.declare(kNVTERowwiseData, codes.pointer(), bytes, {size_t(length / 2)});
    if (length % 16 == 0) {
      nvte_nvfp4_2d_partial_cast(shard, codes, Handle(wanted), global_scale, height, width, 10, 1,
                                 start, 16, nullptr);
    } else {
      nvte_nvfp4_2d_partial_cast_v2(shard, codes, Handle(wanted.transposed()), global_scale, height,
                                    width, 1, 3, start, 16, e4m3_scales, nullptr);
    }
    EXPECT_TRUE(codes.as_expected()) << start;
  }
  EXPECT_TRUE(throws(
      [&] {
        nvte_nvfp4_2d_partial_cast(Handle(part(x, 1, 4)), Handle(noise(bytes, 1, 2)),
                                   Handle(wanted), global_scale, height, width, 10, 1, 1, 16,
                                   nullptr);
      },
      {"must be even"}));

  for (const Shard& shard : shards()) {
    const Handle amaxes = Handle::expecting(shard.amaxes(fp32, 16, 16));
    nvte_nvfp4_2d_compute_partial_amax(shard.tensor.data(), amaxes, Shard::rows, width, 10, 1,
                                       shard.start, 16, nullptr);
    EXPECT_TRUE(amaxes.as_expected()) << shard.start;
  }
}

TEST(NvtePartial, Mxfp8) {
  for (const Shard& shard : shards()) {
    Handle across;
    Handle down;
    expect_scales(across, kNVTERowwiseData, shard.amaxes(shard.values.dtype, 1, 32), 128, 4);
    expect_scales(down, kNVTERowwiseData, shard.amaxes(shard.values.dtype, 32, 1), 4, 128);
    nvte_mxfp8_scaling_compute_partial_amax(shard.tensor.data(), across, down, Shard::rows, width,
                                            shard.start, nullptr);
    EXPECT_TRUE(across.as_expected() && down.as_expected()) << shard.start;

    Matrix row_scales = noise(bytes, 384, 8);
    Matrix column_scales = noise(bytes, 12, 256);
    for (Matrix* scales : {&row_scales, &column_scales}) {
      for (uint32_t& code : scales->codes) code = 120 + code % 12;
    }
    const auto inverse = [](uint32_t code) {
      return std::ldexp(1.0F, 127 - static_cast<int>(code));
    };
    const Handle rowwise = shard.codes(
        e4m3, [&](int64_t i, int64_t j) { return inverse(row_scales.code(i, j / 32)); });
    const Handle columnwise = shard.codes(
        e4m3, [&](int64_t i, int64_t j) { return inverse(column_scales.code(i / 32, j)); });
    nvte_mxfp8_scaling_partial_cast(shard.tensor.data(), rowwise, columnwise, Handle(row_scales),
                                    Handle(column_scales), Shard::rows, width, shard.start,
                                    nullptr);
    EXPECT_TRUE(rowwise.as_expected()) << shard.start;
    EXPECT_TRUE(columnwise.as_expected()) << shard.start;
  }
}

Handle amaxes_of(const Matrix& x) {
  Handle output;
  output.expect(kNVTEAmax, Matrix::scalar(amax(x)));
  output.expect(kNVTEColumnwiseAmax, Matrix::scalar(amax(reference::hadamard(x, signs, bf16))));
  return output;
}

/// The transformed matrix as a rowwise NVFP4 output.
Handle transformed_nvfp4(const Matrix& x, uint16_t mask, float global_amax) {
  return output_for(reference::hadamard(x, mask, bf16).transposed(),
                    {.recipe = TILECAST_RECIPE_NVFP4,
                     .dtype = e2m1,
                     .nvfp4_reciprocal = true,
                     .global_amax = global_amax});
}

TEST(NvteHadamard, OneTensor) {
  const Matrix x = draw(bf16, 48, width);
  const Handle input(x);
  const Handle result =
      Handle::expecting(reference::hadamard(x, signs, bf16).transposed(), {48, width});
  nvte_hadamard_transform(input, result, 1, ~0xFFFF | signs, nullptr);
  EXPECT_TRUE(result.as_expected());

  const Handle both = amaxes_of(x);
  nvte_hadamard_transform_amax(input, both, 1, signs, nullptr);
  EXPECT_TRUE(both.as_expected());
  Handle shared;
  shared.expect(kNVTEAmax, Matrix::scalar(std::max(amax(x), amax(result.read()))));
  shared.declare(kNVTEColumnwiseAmax, shared.pointer(kNVTEAmax), fp32, {1});
  nvte_hadamard_transform_amax(input, shared, 1, signs, nullptr);
  EXPECT_TRUE(shared.as_expected());
  Handle plain;
  nvte_hadamard_transform_amax(input, plain, 1, signs, nullptr);
  nvte_hadamard_transform_amax(input, plain.expect(kNVTEAmax, Matrix::scalar(amax(x))), 1, signs,
                               nullptr);
  EXPECT_TRUE(plain.as_expected());

  for (const uint16_t mask : {signs, uint16_t(~signs)}) {
    const Handle codes = transformed_nvfp4(x, mask, 15);
    nvte_hadamard_transform_cast_fusion_columnwise(input, codes, transform_matrix(mask), nullptr,
                                                   nullptr);
    EXPECT_TRUE(codes.as_expected());
    EXPECT_TRUE(throws(
        [&] {
          nvte_hadamard_transform_cast_fusion_columnwise(input, codes, input, nullptr, nullptr);
        },
        {"matrix.data", "[16, 16]"}));
  }
}

TEST(NvteHadamard, PlainRowsAndTransformedColumnsOfOneTensor) {
  const Matrix x = draw(bf16, 128, width);
  for (Scheme scheme : {nvfp4, swizzled(nvfp4)}) {
    scheme.hadamard = true;
    scheme.hadamard_signs = signs;
    const Handle whole = output_for(x, scheme);
    nvte_quantize_with_hadamard_transform(Handle(x), whole, transform_matrix(signs), nullptr,
                                          nullptr);
    EXPECT_TRUE(whole.as_expected());

    const Handle split = output_for(x, scheme);
    NVTETensor only = split;
    const size_t all_rows = 128;
    nvte_group_hadamard_transform_cast_fusion(Handle(x), &only, transform_matrix(signs), &all_rows,
                                              1, nullptr, Handle(Matrix::scalar(0)), nullptr);
    EXPECT_TRUE(split.as_expected());
  }
}

class NvteSplits : public testing::Test {
 protected:
  /// An output for each split, from `make(values, index)`.
  template <class Make>
  NVTETensor* make_outputs(Make make) {
    for (size_t i = 0, first = 0; i < splits.size(); first += splits[i++]) {
      handles.push_back(
          outputs.emplace_back(make(rows_of(x, int64_t(first), int64_t(splits[i])), i)));
    }
    return handles.data();
  }

  /// Moves a slot of all the outputs into one buffer, of which only the first is told.
  void join(NVTETensorParam param, const std::vector<Matrix>& parts, int64_t gap) {
    Matrix all = rows_of(parts[1], 0, 0);
    for (const Matrix& part : parts)
      all.codes.insert(all.codes.end(), part.codes.begin(), part.codes.end());
    all.rows = x.rows;
    for (Handle& output : outputs) output.give(param, rows_of(all, 0, 0));
    outputs[1].expect(param, all, shape_of(int64_t(splits[1]), all.width + gap), gap);
  }

  /// Each output has its own amaxes, and the rowwise data follows the first's.
  NVTETensor* make_nvfp4_outputs(Scheme scheme, bool scales_follow) {
    std::vector<Matrix> codes;
    std::vector<Matrix> scales;
    make_outputs([&](const Matrix& part, size_t i) {
      scheme.global_amax = 9 + i;
      const Quantized rowwise = reference::quantize(part, scheme);
      codes.push_back(rowwise.data);
      scales.push_back(rowwise.scale_inv);
      return output_for(part, scheme);
    });
    join(kNVTERowwiseData, codes, 0);
    if (scales_follow) join(kNVTERowwiseScaleInv, scales, 2);
    return handles.data();
  }

  void TearDown() override {
    ASSERT_EQ(outputs.size(), splits.size());
    for (const Handle& output : outputs) EXPECT_TRUE(output.as_expected());
  }

  const std::vector<size_t> splits{0, 128, 0, 48};
  const Matrix x = draw(bf16, 176, width);
  const Handle input{x};
  const Handle matrix = transform_matrix(signs);
  std::vector<Handle> outputs;
  std::vector<NVTETensor> handles;
};

TEST_F(NvteSplits, Amaxes) {
  NVTETensor* all = make_outputs([](const Matrix& part, size_t) {
    Handle output = amaxes_of(part);
    if (part.rows == 0)
      output.give(kNVTEAmax, Matrix::scalar(5)).give(kNVTEColumnwiseAmax, Matrix::scalar(5));
    return output;
  });
  nvte_group_hadamard_transform_amax(input, all, splits.data(), 4, 0, signs, nullptr);

  const Handle lacking;
  std::array<NVTETensor, 2> some{lacking, all[1]};
  EXPECT_TRUE(throws(
      [&] {
        nvte_group_hadamard_transform_amax(input, some.data(), splits.data(), 2, 0, 0, nullptr);
      },
      {"all outputs"}));
  const std::array<size_t, 2> too_many{128, 64};
  EXPECT_TRUE(throws(
      [&] { nvte_group_hadamard_transform_amax(input, all, too_many.data(), 2, 0, 0, nullptr); },
      {"splits[1] is 64", "only 48"}));
}

TEST_F(NvteSplits, TransformedColumns) {
  NVTETensor* all = make_outputs(
      [](const Matrix& part, size_t i) { return transformed_nvfp4(part, signs, float(12 + i)); });
  nvte_group_hadamard_transform_cast_fusion_columnwise(input, all, matrix, splits.data(), 4,
                                                       nullptr, nullptr);
}

TEST_F(NvteSplits, PlainRowsAndTransformedColumns) {
  Scheme scheme = nvfp4;
  scheme.hadamard = true;
  scheme.hadamard_signs = signs;
  NVTETensor* all = make_nvfp4_outputs(scheme, true);
  // An empty first output may point at the start of the buffers, and have nothing else.
  outputs[0].declare(kNVTERowwiseData, outputs[1].pointer(), e2m1, {0, width});
  outputs[0].declare(kNVTERowwiseScaleInv, outputs[1].pointer(kNVTERowwiseScaleInv), e4m3, {0, 12});
  outputs[0].declare(kNVTEColumnwiseData, nullptr, fp32, {0});
  nvte_group_hadamard_transform_cast_fusion(input, all, matrix, splits.data(), 4, nullptr,
                                            Handle(Matrix::scalar(0)), nullptr);
}

TEST_F(NvteSplits, AnAmaxForEachRowAndColumn) {
  const auto amaxes = [](const Matrix& part) {
    Matrix each = Matrix::zeros(fp32, 1, part.rows);
    for (int64_t row = 0; row < part.rows; ++row) each.set(0, row, amax(rows_of(part, row, 1)));
    return each;
  };
  NVTETensor* all = make_outputs([&](const Matrix& part, size_t i) {
    Handle output(NVTE_NVFP4_1D_SCALING);
    output.expect(kNVTEAmax, amaxes(part));
    if (i == 3) output.expect(kNVTEColumnwiseAmax, amaxes(part.transposed()));
    return output;
  });
  nvte_group_nvfp4_compute_amax(input, all, splits.data(), 4, nullptr);
}

TEST_F(NvteSplits, PlainRows) {
  NVTETensor* all = make_nvfp4_outputs(nvfp4_rows, false);
  nvte_group_nvfp4_quantize_with_amax(input, all, splits.data(), 4, nullptr, nullptr);
}

}  // namespace
}  // namespace tilecast::test
