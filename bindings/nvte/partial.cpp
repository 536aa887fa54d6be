// Amaxes and casts of a shard: a run of a matrix's elements that may start and end anywhere.
#include <algorithm>
#include <numeric>
#include <utility>

#include "bindings/nvte/describe.h"
#include "bindings/nvte/native.h"
#include "bindings/nvte/program.h"

using namespace tilecast::nvte;

namespace {

/// A shard as some whole rows of its matrix see it.
struct Band {
  Extents domain;
  std::int64_t start;    ///< Of its elements, in the domain.
  std::int64_t skipped;  ///< The shard's elements before them.
  std::int64_t length;

  [[nodiscard]] Staged stage(Argument tensor, const Matrix& whole) const {
    return tensor.stage(Role::data, whole.at(skipped, {1, length}));
  }
};

/// A rank that has nothing of a matrix passes null and [0], which elsewhere is an empty slot.
Matrix values_of(Argument input) {
  const NamedSlot data = input.data();
  if (data.has_data()) return data.values();
  return {nullptr, TILECAST_DTYPE_FP32, {1, 0}};
}

class Shard {
 public:
  Shard(Argument input, size_t rows, size_t width, size_t start)
      : values(values_of(input)), size(extents_of({{rows, width}, 2}, "the matrix")) {
    const std::int64_t length = values.size.elements();
    if (std::cmp_greater(start, size.elements() - length)) {
      refuse("{} has {} elements and starts at {}, but a [{}, {}] matrix ends at {}", input.name(),
             length, start, rows, width, size.elements());
    }
    start_ = static_cast<std::int64_t>(start);
    end_ = start_ + length;
  }

  [[nodiscard]] std::int64_t start() const { return start_; }
  [[nodiscard]] bool empty() const { return start_ == end_; }

  /// The first row of blocks that has any of its elements, and the one after the last.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> block_rows(std::int64_t block) const {
    return {start_ / (size.width * block), ceil_div(end_, size.width * block)};
  }

  [[nodiscard]] Band band(std::int64_t first_row, std::int64_t end_row) const {
    const Extents domain{std::min(end_row, size.rows) - first_row, size.width};
    const std::int64_t origin = first_row * size.width;
    const std::int64_t begin = std::clamp(start_, origin, origin + domain.elements());
    const std::int64_t end = std::clamp(end_, origin, origin + domain.elements());
    return {domain, begin - origin, begin == end ? 0 : begin - start_, end - begin};
  }

  /// An output with a code of `dtype` for each element. It may be declared as bytes.
  [[nodiscard]] Matrix codes(Argument output, NVTEDType dtype) const {
    if (!empty()) output.data().check_dtype({kNVTEByte, dtype});
    Matrix matrix = output.data().reshaped({1, end_ - start_});
    matrix.dtype = native(dtype);
    return matrix;
  }

  const Matrix values;
  const Extents size;

 private:
  std::int64_t start_ = 0;
  std::int64_t end_ = 0;
};

struct Spacing {
  size_t stride_h;
  size_t stride_w;
  size_t block_len;
};

/// A Float32 for each square block, with a stride along each axis.
class BlockGrid {
 public:
  BlockGrid(Argument tensor, Extents matrix, std::int64_t block, const Spacing& given)
      : tensor_(tensor), size_(column_blocks(row_blocks(matrix, block), block)), block_(block) {
    const auto [stride_h, stride_w, block_len] = given;
    if (std::cmp_not_equal(block_len, block))
      refuse("block_len is {}, but must be {}", block_len, block);
    tensor.data().check_dtype({kNVTEFloat32});
    if (tensor.data().size().elements() < size_.elements()) (void)tensor.data().exactly(size_);
    // The stride of an axis with one block is never used, and may be anything.
    down_ = size_.rows > 1
                ? extents_of({{stride_h, size_t(size_.rows)}, 2}, "the strided grid").rows
                : 0;
    across_ = size_.width > 1
                  ? extents_of({{stride_w, size_t(size_.width)}, 2}, "the strided grid").rows
                  : 1;
    if (across_ == 0) refuse("stride_w is 0, but must be at least 1");
  }

  [[nodiscard]] std::int64_t rows() const { return size_.rows; }
  [[nodiscard]] Extents strides() const { return {down_, across_}; }

  /// All from the first block to the last, as a column.
  [[nodiscard]] Matrix span() const {
    return tensor_.data().matrix().at(
        0, {(size_.rows - 1) * down_ + (size_.width - 1) * across_ + 1, 1});
  }

  /// Calls `use(band, blocks, transposed)` so as to cover these rows of blocks. A view has a stride
  /// along one axis only, so if neither is 1, each row is a launch.
  template <class Use>
  void cover(const Shard& shard, std::int64_t first, std::int64_t end, Use use) const {
    const bool by_rows = across_ == 1 && (down_ >= size_.width || size_.rows == 1);
    const bool by_columns = down_ == 1 && across_ >= size_.rows;
    const std::int64_t step = by_rows || by_columns ? end - first : 1;
    if (first == end) return;
    all_or_none((end - first) / step, [&](std::size_t launch) {
      const std::int64_t row = first + static_cast<std::int64_t>(launch) * step;
      const Extents part{step, size_.width};
      Matrix blocks = tensor_.data().matrix().at(row * down_, by_rows ? part : part.transposed());
      blocks.stride = by_rows ? down_ : across_;
      use(shard.band(row * block_, (row + step) * block_), tensor_.stage(Role::statistic, blocks),
          by_rows ? "false" : "true");
    });
  }

 private:
  Argument tensor_;
  Extents size_;
  std::int64_t block_;
  std::int64_t down_ = 0;
  std::int64_t across_ = 0;
};

Shard mx_shard(Argument input, int rows, int cols, size_t start) {
  if (rows < 0 || cols < 0)
    refuse("the matrix is [{}, {}], but neither may be negative", rows, cols);
  return {input, static_cast<size_t>(rows), static_cast<size_t>(cols), start};
}

void compute_block_amaxes(Argument input, const Shard& shard, Argument amax, std::int64_t block,
                          const Spacing& spacing, cudaStream_t stream) {
  const BlockGrid grid(amax, shard.size, block, spacing);
  const tilecast_dtype dtype = shard.values.dtype;
  grid.cover(shard, 0, grid.rows(),
             [&](const Band& band, const Staged& blocks, const char* transposed) {
               Program(programs::block_amax, {{"in", element_type(dtype)},
                                              {"widen", conversion(dtype)},
                                              {"block", block},
                                              {"blocks", fp8_block / block},
                                              {"transposed", transposed}})
                   .launch(band.domain, {band.stage(input, shard.values).handle(), blocks.handle()},
                           {static_cast<double>(band.start)}, stream);
             });
}

void cast_to_nvfp4(const Shard& shard, Argument output, Argument scale, Argument global_scale,
                   const Spacing& spacing, cudaStream_t stream) {
  const BlockGrid grid(scale, shard.size, nvfp4_block, spacing);
  if (shard.empty()) return;
  const std::int64_t length = shard.values.size.elements();
  const std::int64_t width = shard.size.width;
  // A slice cannot be of 4-bit codes, so the domain is runs that no block's edge cuts.
  const std::int64_t run = std::gcd(std::gcd(shard.start(), length), std::gcd(width, nvfp4_block));
  if (run == 1) {
    refuse(
        "input has {} elements from {} on, in rows of {}, but two codes share a byte, so all three "
        "must be even",
        length, shard.start(), width);
  }
  const Matrix scales = grid.span();
  if (std::max({(length + width) / run, shard.size.rows, scales.size.rows}) > UINT32_MAX) {
    refuse("the shard or its grid of scales is too long for indices of 32 bits");
  }
  output.data().check_dtype({kNVTEByte});
  const Extents domain{length / run, run};
  const Matrix codes{output.data().leading({1, length / 2}).data, TILECAST_DTYPE_E2M1, domain};
  const auto number = [](std::int64_t value) { return static_cast<double>(value); };
  const tilecast_dtype dtype = shard.values.dtype;
  Program(programs::nvfp4_cast, {{"in", element_type(dtype)}, {"widen", conversion(dtype)}})
      .run(domain,
           {shard.values.at(0, domain), scales, global_scale.data().vector(kNVTEFloat32, 1), codes},
           {number(shard.start() / width), number(shard.start() % width / run), number(width / run),
            number(nvfp4_block / run), number(grid.strides().rows), number(grid.strides().width),
            number(scales.size.rows)},
           stream);
}

}  // namespace

void nvte_fp8_block_scaling_compute_partial_amax(NVTETensor input, NVTETensor amax, size_t h,
                                                 size_t w, size_t stride_h, size_t stride_w,
                                                 size_t start, size_t block_len,
                                                 cudaStream_t stream) {
  guard(__func__, [&] {
    const Argument from(input, "input");
    compute_block_amaxes(from, {from, h, w, start}, {amax, "amax"}, fp8_block,
                         {stride_h, stride_w, block_len}, stream);
  });
}

void nvte_nvfp4_2d_compute_partial_amax(NVTETensor input, NVTETensor amax, size_t h, size_t w,
                                        size_t stride_h, size_t stride_w, size_t start,
                                        size_t block_len, cudaStream_t stream) {
  guard(__func__, [&] {
    const Argument from(input, "input");
    compute_block_amaxes(from, {from, h, w, start}, {amax, "amax"}, nvfp4_block,
                         {stride_h, stride_w, block_len}, stream);
  });
}

void nvte_nvfp4_2d_partial_cast(NVTETensor input, NVTETensor output, NVTETensor scale,
                                NVTETensor global_scale, size_t h, size_t w, size_t stride_h,
                                size_t stride_w, size_t start, size_t block_len,
                                cudaStream_t stream) {
  guard(__func__, [&] {
    cast_to_nvfp4({{input, "input"}, h, w, start}, {output, "output"}, {scale, "scale"},
                  {global_scale, "global_scale"}, {stride_h, stride_w, block_len}, stream);
  });
}

void nvte_nvfp4_2d_partial_cast_v2(NVTETensor input, NVTETensor output, NVTETensor scale,
                                   NVTETensor global_scale, size_t h, size_t w, size_t stride_h,
                                   size_t stride_w, size_t start, size_t block_len,
                                   NVTEDType scale_dtype, cudaStream_t stream) {
  guard(__func__, [&] {
    check_scale_dtype(scale_dtype);
    cast_to_nvfp4({{input, "input"}, h, w, start}, {output, "output"}, {scale, "scale"},
                  {global_scale, "global_scale"}, {stride_h, stride_w, block_len}, stream);
  });
}

void nvte_fp8_block_scaling_partial_cast(NVTETensor input, NVTETensor output, NVTETensor scale,
                                         size_t h, size_t w, size_t stride_h, size_t stride_w,
                                         size_t start, size_t block_len, NVTEDType out_dtype,
                                         cudaStream_t stream) {
  guard(__func__, [&] {
    const Argument from(input, "input");
    const Argument to(output, "output");
    const Shard shard(from, h, w, start);
    const BlockGrid grid({scale, "scale"}, shard.size, fp8_block, {stride_h, stride_w, block_len});
    if (!is_fp8(out_dtype))
      refuse("out_dtype is {}, but must be Float8E4M3 or Float8E5M2", dtype_name(out_dtype));
    const Matrix codes = shard.codes(to, out_dtype);
    if (shard.empty()) return;
    const tilecast_dtype dtype = shard.values.dtype;
    const auto [first, end] = shard.block_rows(fp8_block);
    grid.cover(shard, first, end,
               [&](const Band& band, const Staged& blocks, const char* transposed) {
                 Program(programs::block_cast, {{"in", element_type(dtype)},
                                                {"widen", conversion(dtype)},
                                                {"out", element_type(codes.dtype)},
                                                {"transposed", transposed}})
                     .launch(band.domain,
                             {band.stage(from, shard.values).handle(), blocks.handle(),
                              band.stage(to, codes).handle()},
                             {static_cast<double>(band.start)}, stream);
               });
  });
}

void nvte_mxfp8_scaling_compute_partial_amax(NVTETensor input, NVTETensor amax_rowwise,
                                             NVTETensor amax_columnwise, int rows, int cols,
                                             size_t start, cudaStream_t stream) {
  guard(__func__, [&] {
    const Argument from(input, "input");
    const Argument rowwise(amax_rowwise, "amax_rowwise");
    const Argument columnwise(amax_columnwise, "amax_columnwise");
    const Shard shard = mx_shard(from, rows, cols, start);
    const tilecast_dtype in = shard.values.dtype;
    const tilecast_dtype out = rowwise.data().values().dtype;
    columnwise.data().check_dtype({rowwise.data().dtype()});
    const auto stage = [](Argument tensor, Extents grid) {
      return tensor.stage(Role::data, tensor.data().corner(grid, tensor.data().dtype()));
    };
    const Band band = shard.band(0, rows);
    Program(programs::mx_amax, {{"in", element_type(in)},
                                {"widen", conversion(in)},
                                {"out", element_type(out)},
                                {"narrow", conversion(out)}})
        .launch(band.domain,
                {band.stage(from, shard.values).handle(),
                 stage(rowwise, row_blocks(shard.size, mx_block)).handle(),
                 stage(columnwise, column_blocks(shard.size, mx_block)).handle()},
                {static_cast<double>(band.start)}, stream);
  });
}

void nvte_mxfp8_scaling_partial_cast(NVTETensor input, NVTETensor output_rowwise,
                                     NVTETensor output_columnwise, NVTETensor scale_inv_rowwise,
                                     NVTETensor scale_inv_columnwise, int rows, int cols,
                                     size_t start, cudaStream_t stream) {
  guard(__func__, [&] {
    const Argument from(input, "input");
    const Argument rowwise(output_rowwise, "output_rowwise");
    const Argument columnwise(output_columnwise, "output_columnwise");
    const Shard shard = mx_shard(from, rows, cols, start);
    const NVTEDType out =
        rowwise.data().dtype() == kNVTEFloat8E5M2 ? kNVTEFloat8E5M2 : kNVTEFloat8E4M3;
    const Matrix row_codes = shard.codes(rowwise, out);
    const Matrix column_codes = shard.codes(columnwise, out);
    if (shard.empty()) return;
    const auto [first, end] = shard.block_rows(mx_block);
    const Band band = shard.band(first * mx_block, end * mx_block);
    const auto stage = [&](Argument tensor, auto blocks, std::int64_t first_row) {
      tensor.data().check_dtype({kNVTEByte, kNVTEFloat8E8M0});
      const Matrix all = tensor.data().corner(blocks(shard.size, mx_block), kNVTEFloat8E8M0);
      return tensor.stage(Role::data,
                          all.at(first_row * all.stride, blocks(band.domain, mx_block)));
    };
    const Staged row_scales =
        stage({scale_inv_rowwise, "scale_inv_rowwise"}, row_blocks, first * mx_block);
    const Staged column_scales =
        stage({scale_inv_columnwise, "scale_inv_columnwise"}, column_blocks, first);
    const tilecast_dtype in = shard.values.dtype;
    Program(
        programs::mx_cast,
        {{"in", element_type(in)}, {"widen", conversion(in)}, {"out", element_type(native(out))}})
        .launch(band.domain,
                {band.stage(from, shard.values).handle(), row_scales.handle(),
                 column_scales.handle(), band.stage(rowwise, row_codes).handle(),
                 band.stage(columnwise, column_codes).handle()},
                {static_cast<double>(band.start)}, stream);
  });
}
