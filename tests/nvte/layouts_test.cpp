// Transposes, swizzles, padding and offsets.
#include <transformer_engine/cast_transpose_noop.h>
#include <transformer_engine/padding.h>
#include <transformer_engine/swizzle.h>
#include <transformer_engine/transpose.h>

#include "tests/fusions/reference.h"
#include "tests/nvte/harness.h"
#include "tests/reference/scale_layouts.h"
#include "tests/support/integers.h"

namespace tilecast::test {
namespace {

using reference::divide_up;
using reference::round_up;

/// `cells` has a row for each entry of a [first, second] grid.
Matrix swapped(const Matrix& cells, int64_t first, int64_t second) {
  Matrix result = cells;
  for (int64_t i = 0; i < cells.rows * cells.width; ++i) {
    const int64_t row = i / cells.width;
    result.codes[i] = cells.code(row % first * second + row / first, i % cells.width);
  }
  return result;
}

TEST(NvteTranspose, MovesOnlyTheData) {
  const Matrix codes = noise(e5m2, 48, 160);
  Handle output = Handle::expecting(codes.transposed());
  output.give(kNVTERowwiseScaleInv, Matrix::scalar(3));
  nvte_transpose(Handle(codes), output, nullptr);
  EXPECT_TRUE(output.as_expected());
  EXPECT_TRUE(
      throws([&] { nvte_transpose(Handle(codes), Handle(codes), nullptr); }, {"needs [160, 48]"}));

  const Matrix longs = noise(bytes, 15, 8);
  for (const float value : {1.0F, 0.0F}) {
    const Handle flag(Matrix::scalar(value));
    const Handle narrow = Handle::expecting(codes.transposed());
    nvte_transpose_with_noop(Handle(codes), flag, narrow, nullptr);
    Handle from(longs);
    Handle wide = Handle::expecting(swapped(longs, 3, 5));
    from.declare(kNVTERowwiseData, from.pointer(), TILECAST_DTYPE_INT64, {3, 5});
    wide.declare(kNVTERowwiseData, wide.pointer(), TILECAST_DTYPE_INT64, {5, 3});
    nvte_transpose_with_noop(from, flag, wide, nullptr);
    EXPECT_TRUE(value == 1 ? narrow.untouched() && wide.untouched()
                           : narrow.as_expected() && wide.as_expected());
  }
}

TEST(NvteTranspose, SwapsTheFirstDims) {
  const auto expect_swap = [](tilecast_dtype dtype, size_t first, size_t second, size_t rest) {
    const Matrix cells = noise(dtype, int64_t(first * second), int64_t(rest));
    const Handle output = Handle::expecting(swapped(cells, int64_t(first), int64_t(second)),
                                            {second, first, 1, rest});
    nvte_swap_first_dims(Handle(cells, {first, second, 1, rest}), output, nullptr);
    EXPECT_TRUE(output.as_expected()) << rest;
  };
  expect_swap(TILECAST_DTYPE_INT32, 5, 67, 324);
  expect_swap(e2m1, 130, 3, 6);
  expect_swap(e5m2, 48, 160, 1);
  expect_swap(bf16, 0, 3, 8);
  const Handle cube(noise(bytes, 6, 4), {2, 3, 4});
  EXPECT_TRUE(throws([&] { nvte_swap_first_dims(cube, cube, nullptr); }, {"needs [3, 2, 4]"}));
}

TEST(NvteTranspose, Fp8WithColumnSums) {
  // The last is too tall for one step of sums.
  for (const auto& [rows, width] : {std::pair(272, 160), {0, 160}, {32800, 2}}) {
    const Matrix codes = draw(e4m3, rows, width);
    Matrix values = codes.rounded_to(fp32);
    for (uint32_t& code : values.codes)
      code = std::bit_cast<uint32_t>(std::bit_cast<float>(code) * 0.3F);
    Handle input(codes);
    input.give(kNVTERowwiseScaleInv, Matrix::scalar(100));
    Handle output = Handle::expecting(codes.transposed());
    output.give(kNVTERowwiseScaleInv, Matrix::scalar(0.3F));
    const Handle dbias = Handle::expecting(Matrix::zeros(bf16, 1, width), {size_t(width)});
    TensorWrapper workspace;
    nvte_fp8_transpose_dbias(input, output, dbias, workspace.data(), nullptr);
    EXPECT_TRUE(output.untouched() && dbias.untouched());
    const Memory memory = provide(workspace);
    const TensorWrapper nowhere(nullptr, Shape{size_t(width)}, DType::kBFloat16);
    EXPECT_TRUE(throws(
        [&] { nvte_fp8_transpose_dbias(input, output, nowhere.data(), workspace.data(), nullptr); },
        {"address is null"}));
    EXPECT_TRUE(output.untouched());
    nvte_fp8_transpose_dbias(input, output, dbias, workspace.data(), nullptr);
    EXPECT_TRUE(output.as_expected());
    EXPECT_TRUE(within_bounds(dbias.read(), estimate_column_sums(values)));
  }
}

/// A tensor of [144, 160] with scales in one direction, and the tensor that they are swizzled into.
struct SwizzleJob {
  SwizzleJob(NVTEScalingMode mode, bool rowwise, const Shape& declared)
      : input(mode), output(mode), restored(mode), whole(mode) {
    const bool mx = mode == NVTE_MXFP8_1D_SCALING;
    const int64_t rows = rowwise ? 144 : 160;
    const int64_t blocks = divide_up(rowwise ? 160 : 144, mx ? 32 : 16);
    const Matrix padded = noise(mx ? e8m0 : e4m3, round_up(rows, 128), round_up(blocks, 4));
    const Matrix grid = rows_of(rows_of(padded, 0, rows).transposed(), 0, blocks).transposed();
    const NVTETensorParam param = rowwise ? kNVTERowwiseScaleInv : kNVTEColumnwiseScaleInv;
    const Matrix stored = mx && !rowwise ? padded.transposed() : padded;
    input.declare(rowwise ? kNVTERowwiseData : kNVTEColumnwiseData, nullptr, mx ? e4m3 : e2m1,
                  declared);
    input.give(param, stored);
    output.expect(param, reference::store_scales(grid, TILECAST_SCALES_SWIZZLED_128X4),
                  shape_of(stored.rows, stored.width));
    output.wrapper.set_with_gemm_swizzled_scales(true);
    const NVTETensorParam data = rowwise ? kNVTERowwiseData : kNVTEColumnwiseData;
    output.declare(data, nullptr, mx ? e4m3 : e2m1, declared);
    restored.expect(param, reference::store_scales(grid, TILECAST_SCALES_PADDED, mx && !rowwise));
    whole.expect(param, reference::store_scales(padded, TILECAST_SCALES_SWIZZLED_128X4));
    whole.wrapper.set_with_gemm_swizzled_scales(true);
  }

  Handle input;
  Handle output;
  Handle restored;
  /// Gets the input's padding too.
  Handle whole;
};

TEST(NvteSwizzle, EachDirectionOfEachMode) {
  for (const bool rowwise : {true, false}) {
    SwizzleJob job(NVTE_MXFP8_1D_SCALING, rowwise, {144, 160});
    nvte_swizzle_scaling_factors(job.input, job.output, nullptr);
    EXPECT_TRUE(job.output.as_expected()) << rowwise;
    nvte_unswizzle_scaling_factors(job.output, job.restored, nullptr);
    EXPECT_TRUE(job.restored.as_expected()) << rowwise;
    NVTETensor from = job.input;
    NVTETensor to = job.whole;
    nvte_multi_tensor_swizzle_scaling_factors_unchecked(&from, &to, 1, nullptr);
    EXPECT_TRUE(job.whole.as_expected()) << rowwise;
    EXPECT_TRUE(throws([&] { nvte_swizzle_scaling_factors(job.output, job.whole, nullptr); },
                       {"input must have with_gemm_swizzled_scales cleared"}));
    job.input.give(rowwise ? kNVTEColumnwiseScaleInv : kNVTERowwiseScaleInv, noise(e8m0, 4, 4));
    EXPECT_TRUE(throws([&] { nvte_swizzle_scaling_factors(job.input, job.output, nullptr); },
                       {"each direction"}));
  }
  const std::array jobs{SwizzleJob(NVTE_NVFP4_1D_SCALING, true, {9, 16, 160}),
                        SwizzleJob(NVTE_NVFP4_1D_SCALING, false, {160, 9, 16})};
  const std::array<NVTETensor, 2> from{jobs[0].input, jobs[1].input};
  Handle nowhere(NVTE_NVFP4_1D_SCALING);
  nowhere.declare(kNVTEColumnwiseScaleInv, nullptr, e4m3, {256, 12});
  nowhere.wrapper.set_with_gemm_swizzled_scales(true);
  std::array<NVTETensor, 2> to{jobs[0].output, nowhere};
  EXPECT_TRUE(
      throws([&] { nvte_multi_tensor_swizzle_scaling_factors(from.data(), to.data(), 2, nullptr); },
             {"member 1: ", "address is null"}));
  EXPECT_TRUE(jobs[0].output.untouched());
  to[1] = jobs[1].output;
  nvte_multi_tensor_swizzle_scaling_factors(from.data(), to.data(), 2, nullptr);
  for (const SwizzleJob& job : jobs) EXPECT_TRUE(job.output.as_expected());
  std::array<NVTETensor, 2> back{jobs[0].restored, jobs[1].restored};
  nvte_multi_tensor_unswizzle_scaling_factors(to.data(), back.data(), 2, nullptr);
  for (const SwizzleJob& job : jobs) EXPECT_TRUE(job.restored.as_expected());
}

TEST(NvteSwizzle, Nvfp4ColumnsMayBeDeclaredUntransposed) {
  const Matrix scales = noise(e4m3, 256, 8);
  Handle input(NVTE_NVFP4_1D_SCALING);
  Handle output(NVTE_NVFP4_1D_SCALING);
  input.declare(kNVTEColumnwiseData, nullptr, e2m1, {128, 256})
      .give(kNVTEColumnwiseScaleInv, scales);
  output.expect(kNVTEColumnwiseScaleInv,
                reference::store_scales(scales, TILECAST_SCALES_SWIZZLED_128X4));
  output.wrapper.set_with_gemm_swizzled_scales(true);
  nvte_swizzle_scaling_factors(input, output, nullptr);
  EXPECT_TRUE(output.as_expected());
}

TEST(NvteSwizzle, BlockScalesBecomeMxfp8) {
  for (const bool square : {false, true}) {
    const Matrix scales = square ? noise(fp32, 2, 4) : noise(fp32, 3, 144);
    Matrix grid = Matrix::zeros(e8m0, 142, 12);
    for (int64_t i = 0; i < grid.rows; ++i) {
      for (int64_t k = 0; k < grid.width; ++k) {
        grid.code(i, k) =
            (square ? scales.code(i / 128, k / 4) : scales.code(k / 4, i)) >> 23 & 0xFF;
      }
    }
    Handle input(square ? NVTE_BLOCK_SCALING_2D : NVTE_BLOCK_SCALING_1D);
    Handle output(NVTE_MXFP8_1D_SCALING);
    input.give(kNVTERowwiseData, noise(e4m3, 142, 272)).give(kNVTERowwiseScaleInv, scales);
    output.declare(kNVTERowwiseData, input.pointer(), e4m3, {142, 272});
    output.expect(kNVTERowwiseScaleInv,
                  reference::store_scales(grid, TILECAST_SCALES_SWIZZLED_128X4));
    nvte_swizzle_block_scaling_to_mxfp8_scaling_factors(input, output, nullptr);
    EXPECT_TRUE(output.as_expected() && input.untouched()) << square;
  }
}

TEST(NvteTranspose, Nvfp4CodesAndTheScalesOfSquares) {
  const Matrix codes = noise(e2m1, 48, 160);
  Handle from(codes);
  Handle to = Handle::expecting(codes.transposed());
  from.declare(kNVTERowwiseData, from.pointer(), bytes, {48, 80});
  to.declare(kNVTERowwiseData, to.pointer(), bytes, {160, 24});
  nvte_nvfp4_data_transpose(from, to, nullptr);
  EXPECT_TRUE(to.as_expected());

  const Matrix scales = noise(bytes, 128, 12);
  Matrix turned = Matrix::zeros(bytes, 256, 3);
  for (int64_t i = 0; i < int64_t{160} * 3; ++i)
    turned.codes[i] = scales.code(i % 3 * 16, i / 3 / 16);
  Handle output;
  expect_scales(output, kNVTERowwiseData, turned, 128, 4);
  nvte_nvfp4_scale_transpose(Handle(scales), output, 3, 10, nullptr);
  EXPECT_TRUE(output.as_expected());
  EXPECT_TRUE(throws([&] { nvte_nvfp4_scale_transpose(Handle(scales), output, 3, 13, nullptr); },
                     {"input.data", "at least [33, 13]"}));
}

TEST(NvtePadding, AddsAndDropsRows) {
  const std::array<int, 4> given{5, 0, 32, 131};
  std::array<int, 4> padded{16, 3, 32, 144};
  std::vector<Handle> handles;
  std::array<std::vector<NVTETensor>, 3> lists;
  for (size_t i = 0; i < given.size(); ++i) {
    const Matrix x = i == 3 ? noise(e4m3, given[i], 45) : draw(bf16, given[i], width);
    Matrix longer = x;
    longer.codes.resize((longer.rows = padded[i]) * x.width);
    lists[0].push_back(handles.emplace_back(x));
    lists[1].push_back(handles.emplace_back(Handle::expecting(longer)));
    lists[2].push_back(handles.emplace_back(Handle::expecting(x)));
  }
  const auto pad = [&] {
    nvte_multi_padding(4, lists[0].data(), lists[1].data(), padded.data(), nullptr);
  };
  padded[3] = 130;
  EXPECT_TRUE(throws(pad, {"member 3: rows is 130", "at least"}));
  padded[3] = 145;
  EXPECT_TRUE(throws(pad, {"member 3: ", "needs [145, 45]"}));
  EXPECT_TRUE(handles[1].untouched());
  padded[3] = 144;
  pad();
  nvte_multi_unpadding(4, lists[1].data(), lists[2].data(), given.data(), nullptr);
  for (const Handle& handle : handles) EXPECT_TRUE(handle.as_expected());
}

TEST(NvteOffsets, AreExactPast32Bits) {
  for (const size_t count : {1, 300}) {
    Random random(count);
    std::vector<int64_t> sizes(count);
    for (int64_t& size : sizes) size = random.between(0, 1 << 20);
    sizes[count / 2] = 6'000'000'001;
    std::vector<int64_t> expected{0};
    for (const int64_t size : sizes) expected.push_back(expected.back() + size * 7169);
    const Integers from(sizes);
    const Integers to(std::vector<int64_t>(count + 1, -1));
    nvte_splits_to_offsets(static_cast<int64_t*>(from.buffer().data),
                           static_cast<int64_t*>(to.buffer().data), count, 7169, nullptr);
    EXPECT_EQ(to.read(), expected) << count;
  }
  EXPECT_TRUE(
      throws([] { nvte_splits_to_offsets(nullptr, nullptr, 8193, 1, nullptr); }, {"8193", "8192"}));
}

TEST(NvteOffsets, OfEitherDtypeAndSeveralStrides) {
  const auto ints = [](std::vector<uint32_t> values) {
    return Matrix{TILECAST_DTYPE_INT32, 1, int64_t(values.size()), std::move(values)};
  };
  const Handle sizes(ints({3, 0, 100'000}));
  const Integers widths({5, 7, 100'000});
  const Integers longs({-1, -1, -1, -1});
  const TensorWrapper long_offsets(longs.buffer().data, Shape{4}, DType::kInt64);
  nvte_splits_to_offsets_2d(sizes,
                            TensorWrapper(widths.buffer().data, Shape{3}, DType::kInt64).data(),
                            long_offsets.data(), nullptr);
  EXPECT_EQ(longs.read(), (std::vector<int64_t>{0, 15, 15, 10'000'000'015}));

  const Handle ends = Handle::expecting(ints({6, 6, 200'006}));
  std::array<NVTETensor, 2> outputs{ends, long_offsets.data()};
  const std::array<int64_t, 2> strides{2, 65'536};
  std::array<int, 2> with_zero{0, 0};
  const auto run = [&] {
    nvte_splits_to_offsets_multi(sizes, outputs.data(), strides.data(), with_zero.data(), 2,
                                 nullptr);
  };
  EXPECT_TRUE(throws(run, {"member 1: ", "needs [3]"}));
  EXPECT_TRUE(ends.untouched());
  with_zero[1] = 1;
  run();
  EXPECT_TRUE(ends.as_expected());
  EXPECT_EQ(longs.read(), (std::vector<int64_t>{0, 196'608, 196'608, 6'553'796'608}));
}

}  // namespace
}  // namespace tilecast::test
