// What depends on an element's place: addresses in views, indices and random numbers.
// RUN: tilecast-opt %s --tile-assign-layouts --tile-distribute --canonicalize --cse | FileCheck %s

// A thread has one element, so it finds its row and column by dividing by the width.
#domain = #tile.domain<tile = [1, 1], width = 64>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 32>
!data = !tile.view<f32>
!bytes = !tile.view<f8E8M0FNU>
!byte = tensor<1x1xf8E8M0FNU>
!one = tensor<1x1xf32>

// Rows 0, 32, 64 and 96 are neighbours, and 4 columns of 128 rows take 512 bytes.
// CHECK-LABEL: func @swizzled_128x4
// CHECK-DAG:     %[[ROW:.*]] = arith.divui %{{.*}}, %c64_i32
// CHECK-DAG:     %[[COLUMN:.*]] = arith.remui %{{.*}}, %c64_i32
// CHECK-DAG:     %[[IN_TILE:.*]] = arith.remui %[[ROW]], %c128_i32
// CHECK-DAG:     %[[QUARTER:.*]] = arith.divui %[[IN_TILE]], %c32_i32
// CHECK-DAG:     %[[LINE:.*]] = arith.remui %[[ROW]], %c32_i32
// CHECK-DAG:     %[[START:.*]] = arith.muli %[[LINE]], %c4_i32
// CHECK-DAG:     arith.addi %[[START]], %[[QUARTER]]
// CHECK-DAG:     %[[TILE:.*]] = arith.divui %[[COLUMN]], %c4_i32
// CHECK-DAG:     arith.muli %[[TILE]], %c512_i32
!large_tiles = !tile.view<f8E8M0FNU, packing = swizzled_128x4>
func.func @swizzled_128x4(%in: !bytes, %out: !large_tiles)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !bytes -> !byte
  tile.store %x, %out : !byte -> !large_tiles
  return
}

// CHECK-LABEL: func @swizzled_8x4
// CHECK-DAG:     %[[ROW:.*]] = arith.divui %{{.*}}, %c64_i32
// CHECK-DAG:     %[[COLUMN:.*]] = arith.remui %{{.*}}, %c64_i32
// CHECK-DAG:     %[[LINE:.*]] = arith.remui %[[ROW]], %c8_i32
// CHECK-DAG:     arith.muli %[[LINE]], %c4_i32
// CHECK-DAG:     %[[TILE:.*]] = arith.divui %[[COLUMN]], %c4_i32
// CHECK-DAG:     arith.muli %[[TILE]], %c32_i32
!small_tiles = !tile.view<f8E8M0FNU, packing = swizzled_8x4>
func.func @swizzled_8x4(%in: !bytes, %out: !small_tiles)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !bytes -> !byte
  tile.store %x, %out : !byte -> !small_tiles
  return
}

// CHECK-LABEL: func @wrapped_columns_repeat
// CHECK:         %[[COLUMN:.*]] = arith.remui %{{.*}}, %c64_i32
// CHECK:         arith.remui %[[COLUMN]], %c24_i32
// CHECK-NOT:     barrier
func.func @wrapped_columns_repeat(%in: !tile.view<f32, wrap = 24>, %out: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !tile.view<f32, wrap = 24> -> !one
  tile.store %x, %out : !one -> !data
  return
}

// In place, a thread overwrites what its neighbour reads.
// CHECK-LABEL: func @a_shifted_read_ends_in_a_barrier
// CHECK:         %[[NEXT:.*]] = arith.addi %{{.*}}, %c1_i32
// CHECK:         arith.remui %[[NEXT]], %c64_i32
// CHECK:         tile.read
// CHECK-NEXT:    tile.run "barrier"
// CHECK:         tile.write
!shifted = !tile.view<f32, wrap = 64, shift = 1>
func.func @a_shifted_read_ends_in_a_barrier(%in: !shifted, %out: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !shifted -> !one
  tile.store %x, %out : !one -> !data
  return
}

// CHECK-LABEL: func @index_counts_in_the_domain
// CHECK-DAG:     %[[ROW:.*]] = arith.divui %{{.*}}, %c64_i32
// CHECK-DAG:     %[[COLUMN:.*]] = arith.remui %{{.*}}, %c64_i32
// CHECK:         tile.write 4 at %arg1{{.*}}, %[[ROW]] :
// CHECK:         tile.write 4 at %arg3{{.*}}, %[[COLUMN]] :
func.func @index_counts_in_the_domain(%rows: !tile.view<i32>, %columns: !tile.view<i32>)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %row = tile.index rows : tensor<1x1xi32>
  %column = tile.index columns : tensor<1x1xi32>
  tile.store %row, %rows : tensor<1x1xi32> -> !tile.view<i32>
  tile.store %column, %columns : tensor<1x1xi32> -> !tile.view<i32>
  return
}

// The counter is the column, marked with the top bit, and the row over 8.
// CHECK-LABEL: func @random_down_rows_has_other_counters
// CHECK-DAG:     %[[ROW:.*]] = arith.divui %{{.*}}, %c64_i32
// CHECK-DAG:     %[[COLUMN:.*]] = arith.remui %{{.*}}, %c64_i32
// CHECK-DAG:     tile.read 8 at %arg1[%c0_i64]
// CHECK-DAG:     tile.read 8 at %arg1[%c8_i64]
// CHECK-DAG:     %[[LINE:.*]] = arith.ori %[[COLUMN]], %c-2147483648_i32
// CHECK-DAG:     %[[EIGHT:.*]] = arith.divui %[[ROW]], %c8_i32
// CHECK-DAG:     %[[BITS:.*]] = tile.call "philox"(%{{.*}}, %{{.*}}, %[[EIGHT]], %[[LINE]])
// CHECK-DAG:     %[[HALF:.*]] = arith.remui %[[ROW]], %c8_i32
// CHECK:         tile.call "uniform"(%[[BITS]], %[[HALF]])
!cell = !tile.view<f32, per = [0, 0]>
func.func @random_down_rows_has_other_counters(%state: !cell, %out: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.random rows from %state : !cell -> !one
  tile.store %x, %out : !one -> !data
  return
}

#runs = #tile.domain<tile = [1, 16], width = 64, align = [1, 16]>
#sixteen = #tile.schedule<walk = <reg = [c1, c2, c4, c8], lane = [], warp = []>, threads = 32>

// With no state, the seed and offset are zero.
// CHECK-LABEL: func @eight_numbers_share_a_block
// CHECK-NOT:     tile.read
// CHECK:         %[[FIRST:.*]] = tile.call "philox"(%c0_i64, %c0_i64,
// CHECK-COUNT-8: tile.call "uniform"(%[[FIRST]],
// CHECK:         %[[SECOND:.*]] = tile.call "philox"
// CHECK-COUNT-8: tile.call "uniform"(%[[SECOND]],
// CHECK-NOT:     philox
func.func @eight_numbers_share_a_block(%out: !data)
    attributes {tile.domain = #runs, tile.schedule = #sixteen} {
  %x = tile.random columns -> tensor<1x16xf32>
  tile.store %x, %out : tensor<1x16xf32> -> !data
  return
}

// Two elements share a byte: the offset is half the column, and 16 of them are one access of 8.
// CHECK-LABEL: func @e2m1_is_stored_in_pairs
// CHECK:         arith.divui %{{.*}}, %c2_i32
// CHECK:         tile.read 8
// CHECK-NOT:     tile.read
// CHECK-COUNT-8: tile.write 1
// CHECK-NOT:     tile.write
func.func @e2m1_is_stored_in_pairs(%in: !tile.view<f4E2M1FN, align = 16>, %out: !tile.view<f4E2M1FN, align = 2>)
    attributes {tile.domain = #runs, tile.schedule = #sixteen} {
  %x = tile.load %in : !tile.view<f4E2M1FN, align = 16> -> tensor<1x16xf4E2M1FN>
  tile.store %x, %out : tensor<1x16xf4E2M1FN> -> !tile.view<f4E2M1FN, align = 2>
  return
}
