// Moving data without changing it.
#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "bindings/nvte/describe.h"
#include "bindings/nvte/native.h"
#include "bindings/nvte/program.h"
#include "bindings/nvte/settings.h"
#include "tilecast/layouts.h"

using namespace tilecast::nvte;

namespace {

/// The rows that programs/transpose_and_sum.mlir.in adds up.
constexpr std::int64_t rows_per_sum = 32;
/// The most that programs/sum_columns.mlir.in is given to add up. Its tile must hold them.
constexpr std::int64_t parts_per_sum = 1024;

/// The output's rowwise data, which must be the transpose of `from`.
Matrix transpose_of(NamedSlot from, NamedSlot to) {
  to.check_dtype({from.dtype()});
  const Extents size = from.size().transposed();
  return std::cmp_equal(to.shape().data[0], size.rows) ? to.reshaped(size) : to.exactly(size);
}

/// Transposes a `grid` of dense cells, each of `cell_bytes`.
void transpose_cells(Argument input, Argument output, Extents grid, std::int64_t cell_bytes,
                     const CallOptions& options, cudaStream_t stream) {
  const Extents size{grid.elements(), cell_bytes};
  if (size.rows > UINT32_MAX) {
    refuse("the first two dimensions of {} have {} entries, over the limit of 2^32 - 1",
           input.name(), size.rows);
  }
  const Staged source =
      input.stage(Role::data, Matrix{input.data().pointer(), TILECAST_DTYPE_UINT8, size});
  const Staged target =
      output.stage(Role::data, Matrix{output.data().pointer(), TILECAST_DTYPE_UINT8, size});
  const auto tile = std::bit_ceil<std::uint64_t>(std::min<std::int64_t>(cell_bytes, 1024));
  Program(programs::transpose_cells,
          {{"width", std::to_string(tile)}, lines("if_noop", options.noop() != nullptr)})
      .launch(size, {source.handle(), target.handle(), options.noop()},
              {static_cast<double>(grid.rows), static_cast<double>(grid.width),
               static_cast<double>(size.rows)},
              stream);
}

void transpose_natively(Argument input, const Matrix& from, Argument output, const Matrix& to,
                        const Options& options, cudaStream_t stream) {
  const Staged source = input.stage(Role::data, from);
  const Staged target = output.stage(Role::data, to);
  check(tilecast_transpose(source.handle(), target.handle(), target.config(options), stream));
}

void transpose(Argument input, Argument output, NVTETensor noop, cudaStream_t stream) {
  const Matrix from = input.data().matrix();
  const Matrix to = transpose_of(input.data(), output.data());
  const CallOptions options(noop);
  if (from.dtype == TILECAST_DTYPE_INT64) {
    return transpose_cells(input, output, from.size, sizeof(std::int64_t), options, stream);
  }
  transpose_natively(input, from, output, to, options, stream);
}

void swap_first_dims(Argument input, Argument output, cudaStream_t stream) {
  const NamedSlot from = input.data();
  const NamedSlot to = output.data();
  NVTEShape shape = from.shape();
  if (shape.ndim < 2)
    refuse("{} has shape {}, but needs two dimensions or more", from.name(), shape_text(shape));
  const Extents grid{static_cast<std::int64_t>(shape.data[0]),
                     static_cast<std::int64_t>(shape.data[1])};
  std::swap(shape.data[0], shape.data[1]);
  if (to.shape().ndim != shape.ndim ||
      !std::equal(shape.data, shape.data + shape.ndim, to.shape().data)) {
    refuse("{} has shape {}, but needs {}", to.name(), shape_text(to.shape()), shape_text(shape));
  }
  to.check_dtype({from.dtype()});
  if (from.size().elements() == 0) return;

  const CallOptions options(nullptr);
  const std::int64_t cell = from.size().elements() / grid.elements();
  const std::int64_t bits = cell * tilecast_dtype_bits(native(from.dtype()));
  if (cell == 1 && bits < 64) {
    return transpose_natively(input, from.reshaped(grid), output, to.reshaped(grid.transposed()),
                              options, stream);
  }
  if (bits == 0 || bits % 8 != 0) {
    refuse("{} is {} of shape {}, but its later dimensions must fill whole bytes", from.name(),
           dtype_name(from.dtype()), shape_text(from.shape()));
  }
  transpose_cells(input, output, grid, bits / 8, options, stream);
}

/// The rows of all the partial sums, where there are `parts` at first.
std::int64_t workspace_rows(std::int64_t parts) {
  std::int64_t rows = parts;
  for (; parts > parts_per_sum; rows += parts) parts = ceil_div(parts, parts_per_sum);
  return rows;
}

void sum_columns(const Staged& source, const Staged& target, cudaStream_t stream) {
  const Extents parts = source->described()[TILECAST_SLOT_DATA].size;
  const tilecast_dtype dtype = target->described()[TILECAST_SLOT_DATA].dtype;
  const auto tile =
      std::bit_ceil<std::uint64_t>(std::clamp<std::int64_t>(parts.rows, 64, parts_per_sum));
  Program(
      programs::sum_columns,
      {{"rows", std::to_string(tile)}, {"out", element_type(dtype)}, {"narrow", conversion(dtype)}})
      .launch(parts, {source.handle(), target.handle()}, {}, stream);
}

void transpose_and_sum(Argument input, Argument output, Argument dbias, Argument workspace,
                       cudaStream_t stream) {
  input.data().check_dtype({kNVTEFloat8E4M3, kNVTEFloat8E5M2});
  const Matrix codes = input.data().matrix();
  const auto [rows, width] = codes.size;
  // With no rows, one row of zeros is added up.
  const std::int64_t count = std::max<std::int64_t>(ceil_div(rows, rows_per_sum), 1);
  const Extents needed{workspace_rows(count), width};
  if (workspace.data().pointer() == nullptr)
    return workspace.request(kNVTEFloat32, {needed.rows, needed.width});

  (void)dbias.data().values();
  const Staged source = input.stage(Role::data, codes);
  const Staged target = output.stage(Role::data, transpose_of(input.data(), output.data()));
  const Staged scale_inv =
      output.stage(Role::statistic, output[kNVTERowwiseScaleInv].vector(kNVTEFloat32, 1));
  const Staged result = dbias.stage(Role::data, dbias.data().reshaped({1, width}));
  workspace.data().check_dtype({kNVTEFloat32});
  if (workspace.data().size().elements() < needed.elements())
    (void)workspace.data().exactly(needed);
  // Each round of sums reads one of these, and writes the next or the result.
  boost::container::small_vector<Staged, 3> rounds;
  Matrix parts = workspace.data().matrix().at(0, {count, width});
  rounds.push_back(workspace.stage(Role::data, parts));
  while (parts.size.rows > parts_per_sum) {
    parts = parts.at(parts.size.elements(), {ceil_div(parts.size.rows, parts_per_sum), width});
    rounds.push_back(workspace.stage(Role::statistic, parts));
  }
  const auto transpose_codes = [&] {
    tilecast_tensor partial = rounds.front().handle();
    if (codes.size.rows == 0) return check(tilecast_tensor_zero(partial, stream));
    Program(programs::transpose_and_sum, {{"in", element_type(codes.dtype)}})
        .launch(codes.size, {source.handle(), scale_inv.handle(), target.handle(), partial}, {},
                stream);
  };
  all_or_none(rounds.size() + 1, [&](std::size_t step) {
    if (step == 0) return transpose_codes();
    const bool last = step == rounds.size();
    sum_columns(rounds[step - 1], last ? result : rounds[step], stream);
  });
}

void transpose_fp4(Argument input, Argument output, cudaStream_t stream) {
  input.data().check_dtype({kNVTEByte});
  output.data().check_dtype({kNVTEByte});
  const Extents size{input.data().size().rows, 2 * input.data().size().width};
  if (size.rows % 2 != 0) {
    refuse("{} has {} rows, but two codes share a byte, so it needs an even number",
           input.data().name(), size.rows);
  }
  void* target = output.data().exactly({size.width, size.rows / 2}).data;
  transpose_natively(input, {input.data().pointer(), TILECAST_DTYPE_E2M1, size}, output,
                     {target, TILECAST_DTYPE_E2M1, size.transposed()}, {}, stream);
}

void transpose_block_scales(NamedSlot input, NamedSlot output, Extents grid, cudaStream_t stream) {
  for (const NamedSlot& slot : {input, output})
    slot.check_dtype({kNVTEByte, kNVTEFloat8E4M3, kNVTEFloat8UE5M3});
  if (grid.elements() == 0) return;
  const Matrix to = output.corner({output.size().rows, grid.rows}, kNVTEByte);
  const Extents filled{std::min(to.size.rows, grid.width * nvfp4_block), grid.rows};
  // The first row of each block has its scale.
  Matrix from = input.corner({(grid.rows - 1) * nvfp4_block + 1, grid.width}, kNVTEByte);
  from.size = {grid.rows, ceil_div(filled.rows, nvfp4_block)};
  from.stride *= nvfp4_block;
  const Native rest(
      Description::of(to.at(filled.rows * to.stride, {to.size.rows - filled.rows, grid.rows})), {});
  all_or_none(2, [&](std::size_t step) {
    if (step == 1) return check(tilecast_tensor_zero(rest.handle(), stream));
    Program(programs::transpose_block_scales, {}).run(filled, {from, to.at(0, filled)}, {}, stream);
  });
}

}  // namespace

void nvte_transpose(NVTETensor input, NVTETensor output, cudaStream_t stream) {
  guard(__func__, [&] { transpose({input, "input"}, {output, "output"}, nullptr, stream); });
}

void nvte_transpose_with_noop(NVTETensor input, NVTETensor noop, NVTETensor output,
                              cudaStream_t stream) {
  guard(__func__, [&] { transpose({input, "input"}, {output, "output"}, noop, stream); });
}

void nvte_swap_first_dims(NVTETensor input, NVTETensor output, cudaStream_t stream) {
  guard(__func__, [&] { swap_first_dims({input, "input"}, {output, "output"}, stream); });
}

void nvte_fp8_transpose_dbias(NVTETensor input, NVTETensor output, NVTETensor dbias,
                              NVTETensor workspace, cudaStream_t stream) {
  guard(__func__, [&] {
    transpose_and_sum({input, "input"}, {output, "output"}, {dbias, "dbias"},
                      {workspace, "workspace"}, stream);
  });
}

void nvte_nvfp4_data_transpose(NVTETensor input, NVTETensor output, cudaStream_t stream) {
  guard(__func__, [&] { transpose_fp4({input, "input"}, {output, "output"}, stream); });
}

void nvte_nvfp4_scale_transpose(NVTETensor input, NVTETensor output, size_t m_tiles, size_t k_tiles,
                                cudaStream_t stream) {
  guard(__func__, [&] {
    transpose_block_scales(Argument(input, "input").data(), Argument(output, "output").data(),
                           extents_of({{m_tiles, k_tiles}, 2}, "the grid"), stream);
  });
}
