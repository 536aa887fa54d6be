// The scales of NVFP4 in 16x16 blocks, step by step, for weights that are sharded.
#include "bindings/nvte/describe.h"
#include "bindings/nvte/padding.h"
#include "bindings/nvte/program.h"

using namespace tilecast::nvte;

namespace {

/// The first `size` Float32 of a tensor.
Matrix floats_in(NVTETensor handle, const char* name, Extents size) {
  const NamedSlot data = Argument(handle, name).data();
  data.check_dtype({kNVTEFloat32});
  return data.leading(size);
}

Matrix number_in(NVTETensor handle, const char* name) {
  return Argument(handle, name).data().vector(kNVTEFloat32, 1);
}

/// With no `global_amax`, each of `amax` is one. All the matrices are dense.
void derive_scales(const Matrix& amax, const Matrix& global_amax, const Matrix& target_amax,
                   const Matrix& scale, cudaStream_t stream) {
  // As a column, every size has the same kernel.
  const Extents column{amax.size.elements(), 1};
  Program(programs::nvfp4_scales,
          {lines("if_blocks", global_amax.present()), lines("if_copy", target_amax.present())})
      .run(column, {amax.at(0, column), global_amax, target_amax, scale.at(0, column)}, {}, stream);
}

Extents declared_size(NVTETensor handle, const char* name) {
  return Argument(handle, name).data().size();
}

void global_scales(NVTETensor global_amax, NVTETensor global_scale, cudaStream_t stream) {
  const Extents size = declared_size(global_amax, "global_amax");
  derive_scales(floats_in(global_amax, "global_amax", size), {}, {},
                floats_in(global_scale, "global_scale", size), stream);
}

void block_scales(NVTETensor block_amax, NVTETensor scale, NVTETensor global_amax,
                  cudaStream_t stream) {
  const Extents size = declared_size(block_amax, "block_amax");
  derive_scales(floats_in(block_amax, "block_amax", size), number_in(global_amax, "global_amax"),
                {}, floats_in(scale, "scale", size), stream);
}

/// A grid of blocks, and the rows that store their scales.
struct Expansion {
  Expansion(size_t tile_rows, size_t tile_cols, size_t rows_padded, size_t block_len)
      : grid(extents_of({{tile_rows, tile_cols}, 2}, "the grid")),
        stored(extents_of({{rows_padded, tile_cols}, 2}, "the output")),
        times(extents_of({{block_len}, 1}, "a block").width) {
    if (times == 0) refuse("block_len is 0, but must be at least 1");
  }

  void run(const Matrix& scales, Argument output, cudaStream_t stream) const {
    output.data().check_dtype({kNVTEByte, kNVTEFloat8E4M3});
    Matrix bytes = output.data().leading(stored);
    bytes.dtype = TILECAST_DTYPE_E4M3;
    copy_rows(scales, bytes, times, stream);
  }

  Extents grid;
  Extents stored;
  std::int64_t times;
};

void expand(NVTETensor input, NVTETensor output, const Expansion& expansion, cudaStream_t stream) {
  expansion.run(floats_in(input, "input", expansion.grid), {output, "output"}, stream);
}

void derive_and_expand(NVTETensor block_amax, NVTETensor global_amax, NVTETensor scale,
                       NVTETensor target_scale, NVTETensor target_amax, const Expansion& expansion,
                       cudaStream_t stream) {
  const Matrix scales = floats_in(scale, "scale", expansion.grid);
  all_or_none(2, [&](size_t step) {
    if (step == 1) return expansion.run(scales, {target_scale, "target_scale"}, stream);
    const Matrix source = number_in(global_amax, "global_amax");
    const Matrix copy = number_in(target_amax, "target_amax");
    derive_scales(floats_in(block_amax, "block_amax", expansion.grid), source,
                  copy == source ? Matrix() : copy, scales, stream);
  });
}

}  // namespace

void nvte_nvfp4_compute_global_scale(NVTETensor global_amax, NVTETensor global_scale,
                                     cudaStream_t stream) {
  guard(__func__, [&] { global_scales(global_amax, global_scale, stream); });
}

void nvte_nvfp4_compute_global_scale_v2(NVTETensor global_amax, NVTETensor global_scale,
                                        NVTEDType scale_dtype, cudaStream_t stream) {
  guard(__func__, [&] {
    check_scale_dtype(scale_dtype);
    global_scales(global_amax, global_scale, stream);
  });
}

void nvte_nvfp4_compute_per_block_scale(NVTETensor block_amax, NVTETensor scale,
                                        NVTETensor global_amax, cudaStream_t stream) {
  guard(__func__, [&] { block_scales(block_amax, scale, global_amax, stream); });
}

void nvte_nvfp4_compute_per_block_scale_v2(NVTETensor block_amax, NVTETensor scale,
                                           NVTETensor global_amax, NVTEDType scale_dtype,
                                           cudaStream_t stream) {
  guard(__func__, [&] {
    check_scale_dtype(scale_dtype);
    block_scales(block_amax, scale, global_amax, stream);
  });
}

void nvte_nvfp4_expand_scale_to_fp8(NVTETensor input, NVTETensor output, size_t tile_rows,
                                    size_t tile_cols, size_t rows_padded, size_t block_len,
                                    cudaStream_t stream) {
  guard(__func__,
        [&] { expand(input, output, {tile_rows, tile_cols, rows_padded, block_len}, stream); });
}

void nvte_nvfp4_expand_scale_to_fp8_v2(NVTETensor input, NVTETensor output, size_t tile_rows,
                                       size_t tile_cols, size_t rows_padded, size_t block_len,
                                       NVTEDType scale_dtype, cudaStream_t stream) {
  guard(__func__, [&] {
    check_scale_dtype(scale_dtype);
    expand(input, output, {tile_rows, tile_cols, rows_padded, block_len}, stream);
  });
}

void nvte_nvfp4_fused_scale(NVTETensor block_amax, NVTETensor global_amax, NVTETensor scale,
                            NVTETensor target_scale, NVTETensor target_amax, size_t tile_rows,
                            size_t tile_cols, size_t rows_padded, size_t block_len,
                            cudaStream_t stream) {
  guard(__func__, [&] {
    derive_and_expand(block_amax, global_amax, scale, target_scale, target_amax,
                      {tile_rows, tile_cols, rows_padded, block_len}, stream);
  });
}

void nvte_nvfp4_fused_scale_v2(NVTETensor block_amax, NVTETensor global_amax, NVTETensor scale,
                               NVTETensor target_scale, NVTETensor target_amax, size_t tile_rows,
                               size_t tile_cols, size_t rows_padded, size_t block_len,
                               NVTEDType scale_dtype, cudaStream_t stream) {
  guard(__func__, [&] {
    check_scale_dtype(scale_dtype);
    derive_and_expand(block_amax, global_amax, scale, target_scale, target_amax,
                      {tile_rows, tile_cols, rows_padded, block_len}, stream);
  });
}
