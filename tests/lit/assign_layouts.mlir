// RUN: tilecast-opt %s --tile-assign-layouts | FileCheck %s

#domain = #tile.domain<tile = [6, 128], width = 128>
#schedule = #tile.schedule<walk = <reg = [c1, c2, c4], lane = [c8, c16, c32, c64, r1], warp = [r2*3]>,
                           threads = 96>
!x = tensor<6x128xf32>

// A value with the tile's shape is held as the schedule walks it.
// CHECK-LABEL: func @elements_follow_the_walk
// CHECK:         tile.load {{.*}}<reg = [c1, c2, c4], lane = [c8, c16, c32, c64, r1], warp = [r2*3]>>
func.func @elements_follow_the_walk(%in: !tile.view<f32>)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !tile.view<f32> -> !x
  return
}

// The four lanes of a block of 32 all keep its amax, so the broadcast back moves nothing.
// CHECK-LABEL: func @a_block_is_held_by_all_its_threads
// CHECK:         tile.reduce {{.*}} -> {{.*}}<reg = [], lane = [_, _, c1, c2, r1], warp = [r2*3]>>
// CHECK:         tile.broadcast {{.*}} -> {{.*}}<reg = [c1, c2, c4], lane = [c8, c16, c32, c64, r1],
func.func @a_block_is_held_by_all_its_threads(%in: !tile.view<f32>)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !tile.view<f32> -> !x
  %amax = tile.reduce absmax %x over [1, 32] : !x -> tensor<6x4xf32>
  %back = tile.broadcast %amax : tensor<6x4xf32> -> !x
  return
}

// Loaded scales lie where reduced ones would, so the two can be combined with no relayout.
// CHECK-LABEL: func @the_shape_alone_decides
// CHECK:         tile.load {{.*}}<reg = [], lane = [_, _, c1, c2, r1], warp = [r2*3]>>
func.func @the_shape_alone_decides(%scales: !tile.view<f32, per = [1, 32]>)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %s = tile.load %scales : !tile.view<f32, per = [1, 32]> -> tensor<6x4xf32>
  return
}

// Rows are spread over a lane bit and three warps, and all of them hold a column's value.
// CHECK-LABEL: func @columns_replicate_over_warps
// CHECK:         tile.broadcast {{.*}}<reg = [c1, c2, c4], lane = [c8, c16, c32, c64, _], warp = [_*3]>>
func.func @columns_replicate_over_warps(%number: f32)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %columns = tile.broadcast %number : f32 -> tensor<1x128xf32>
  return
}

// No digit divides a group of 100, but it is the whole tile: lanes past its end hold its value too.
// CHECK-LABEL: func @the_walk_may_exceed_the_tile
// CHECK:         tile.broadcast {{.*}}<reg = [], lane = [_, _, _, _, r1], warp = [r2*3]>>
func.func @the_walk_may_exceed_the_tile(%number: f32)
    attributes {tile.domain = #tile.domain<tile = [6, 100], width = 300>, tile.schedule = #schedule} {
  %rows = tile.broadcast %number : f32 -> tensor<6x1xf32>
  return
}
