// RUN: tilecast-opt %s --tile-assign-layouts | FileCheck %s

// In the walk a thread has 16 columns of one row, and in the cross walk 16 rows of one column.
#domain = #tile.domain<tile = [16, 32], width = 64>
#schedule = #tile.schedule<walk = <reg = [c1, c2, c4, c8], lane = [c16, r1, r2, r4, r8], warp = []>,
                           cross = <reg = [r1, r2, r4, r8], lane = [c1, c2, c4, c8, c16], warp = []>,
                           threads = 32>
!in = !tile.view<bf16>
!rowwise = !tile.view<f8E4M3FN>
!transposed = !tile.view<f8E4M3FN, transposed = true>
!cell = !tile.view<f32, per = [0, 0]>
!narrow = tensor<16x32xbf16>
!x = tensor<16x32xf32>
!codes = tensor<16x32xf8E4M3FN>

// Both directions have the same codes, so they are made once and cross as bytes.
// CHECK-LABEL: func @shared_codes_cross
// CHECK-NOT:     tile.relayout
// CHECK:         tile.store %[[CODES:.*]], %arg1 : {{.*}}<reg = [c1, c2, c4, c8],
// CHECK-NEXT:    %[[MOVED:.*]] = tile.relayout %[[CODES]] : {{.*}} -> tensor<16x32xf8E4M3FN, {{.*}}<reg = [r1, r2, r4, r8],
// CHECK-NEXT:    tile.store %[[MOVED]], %arg2
// CHECK-NEXT:    return
func.func @shared_codes_cross(%in: !in, %out: !rowwise, %out_t: !transposed)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %narrow = tile.load %in : !in -> !narrow
  %x = tile.convert %narrow : !narrow -> !x
  %codes = tile.convert %x : !x -> !codes
  tile.store %codes, %out : !codes -> !rowwise
  tile.store %codes, %out_t : !codes -> !transposed
  return
}

// Blocks down the columns are reduced in the cross walk, within a thread. Two operations there need
// the input, which crosses once, as BF16, and is widened again.
// CHECK-LABEL: func @the_narrow_input_crosses_once
// CHECK-NOT:     tile.relayout
// CHECK:         %[[MOVED:.*]] = tile.relayout %{{.*}} : tensor<16x32xbf16,
// CHECK-NEXT:    %[[X:.*]] = tile.convert %[[MOVED]]
// CHECK-NEXT:    tile.reduce absmax %[[X]] {{.*}} -> {{.*}}<reg = [], lane = [c1, c2, c4, c8, c16], warp = []>>
// CHECK-NEXT:    tile.broadcast
// CHECK-NEXT:    arith.divf %[[X]],
// CHECK-NOT:     tile.relayout
func.func @the_narrow_input_crosses_once(%in: !in, %out_t: !transposed)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %narrow = tile.load %in : !in -> !narrow
  %x = tile.convert %narrow : !narrow -> !x
  %amax = tile.reduce absmax %x over [16, 1] : !x -> tensor<1x32xf32>
  %wide = tile.broadcast %amax : tensor<1x32xf32> -> !x
  %y = arith.divf %x, %wide : !x
  %codes = tile.convert %y : !x -> !codes
  tile.store %codes, %out_t : !codes -> !transposed
  return
}

// Single numbers are in every thread, and random ones depend only on their place.
// CHECK-LABEL: func @what_is_cheap_is_made_again
// CHECK:         tile.relayout %{{.*}} : tensor<16x32xbf16,
// CHECK-NEXT:    tile.convert
// CHECK-NEXT:    tile.hadamard {{.*}}<reg = [r1, r2, r4, r8],
// CHECK-NEXT:    tile.broadcast {{.*}} -> {{.*}}<reg = [r1, r2, r4, r8],
// CHECK-NEXT:    arith.mulf
// CHECK-NEXT:    tile.random rows -> {{.*}}<reg = [r1, r2, r4, r8],
// CHECK-NOT:     tile.relayout
func.func @what_is_cheap_is_made_again(%in: !in, %scale: !cell, %signs: i32, %out_t: !transposed)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %narrow = tile.load %in : !in -> !narrow
  %s = tile.load %scale : !cell -> tensor<1x1xf32>
  %wide = tile.broadcast %s : tensor<1x1xf32> -> !x
  %noise = tile.random rows -> !x
  %x = tile.convert %narrow : !narrow -> !x
  %mixed = tile.hadamard %x, %signs : !x
  %y = arith.mulf %mixed, %wide : !x
  %z = arith.addf %y, %noise : !x
  %codes = tile.convert %z : !x -> !codes
  tile.store %codes, %out_t : !codes -> !transposed
  return
}

// No transposed store needs this sum, so it is not worth a trip through shared memory.
// CHECK-LABEL: func @other_column_work_stays
// CHECK-NOT:     tile.relayout
// CHECK:         tile.reduce add {{.*}} -> {{.*}}<reg = [c1, c2, c4, c8], lane = [c16, _, _, _, _],
// CHECK-NOT:     tile.relayout
func.func @other_column_work_stays(%in: !tile.view<f32>, %sums: !tile.view<f32, per = [16, 1]>)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !tile.view<f32> -> !x
  %sum = tile.reduce add %x over [16, 1] : !x -> tensor<1x32xf32>
  tile.store %sum, %sums : tensor<1x32xf32> -> !tile.view<f32, per = [16, 1]>
  return
}

// What is read transposed starts in the cross walk, and crosses only to be stored.
// CHECK-LABEL: func @a_transposed_load_starts_across
// CHECK-NEXT:    tile.load {{.*}}<reg = [r1, r2, r4, r8],
// CHECK-NEXT:    tile.convert
// CHECK-NEXT:    tile.convert
// CHECK-NEXT:    tile.relayout {{.*}} -> tensor<16x32xbf16, {{.*}}<reg = [c1, c2, c4, c8],
// CHECK-NEXT:    tile.store
func.func @a_transposed_load_starts_across(%in_t: !transposed, %out: !in)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %codes = tile.load %in_t : !transposed -> !codes
  %x = tile.convert %codes : !codes -> !x
  %narrow = tile.convert %x : !x -> !narrow
  tile.store %narrow, %out : !narrow -> !in
  return
}
