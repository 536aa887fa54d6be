// RUN: tilecast-opt %s --tile-strip-mine | FileCheck %s

#domain = #tile.domain<tile = [1, 1000], width = 1000>
#strips = #tile.schedule<walk = <reg = [c1, c2], lane = [c4, c8, c16, c32, c64], warp = []>,
                         threads = 32, strip = 128>
#whole = #tile.schedule<walk = <reg = [c1*250], lane = [c250, c500], warp = []>, threads = 32>
!data = !tile.view<f32>
!scales = !tile.view<f32, per = [1, 0]>
!row = tensor<1x1000xf32>
!one = tensor<1x1xf32>

// No register holds the row, so it is read once for its amax and again to be scaled. What is the
// same for the whole row is computed and stored once, between the two.
// CHECK-LABEL: func @reads_again_after_reducing
// CHECK-NEXT:    %[[AMAX:.*]] = tile.sweep absmax -> tensor<1x1xf32> {
// CHECK-NEXT:      %[[X:.*]] = tile.load %arg0 : {{.*}} -> tensor<1x128xf32>
// CHECK-NEXT:      tile.yield %[[X]]
// CHECK-NEXT:    }
// CHECK-NEXT:    %[[SCALE:.*]] = arith.mulf %[[AMAX]], %[[AMAX]] : tensor<1x1xf32>
// CHECK-NEXT:    tile.store %[[SCALE]], %arg2
// CHECK-NEXT:    tile.sweep {
// CHECK-NEXT:      tile.load %arg0 : {{.*}} -> tensor<1x128xf32>
// CHECK-NEXT:      tile.broadcast %[[SCALE]] : tensor<1x1xf32> -> tensor<1x128xf32>
// CHECK-NEXT:      arith.divf
// CHECK-NEXT:      tile.store %{{.*}}, %arg1 : tensor<1x128xf32>
func.func @reads_again_after_reducing(%in: !data, %out: !data, %scales: !scales)
    attributes {tile.domain = #domain, tile.schedule = #strips} {
  %x = tile.load %in : !data -> !row
  %amax = tile.reduce absmax %x over [1, 1000] : !row -> !one
  %scale = arith.mulf %amax, %amax : !one
  %wide = tile.broadcast %scale : !one -> !row
  %y = arith.divf %x, %wide : !row
  tile.store %y, %out : !row -> !data
  tile.store %scale, %scales : !one -> !scales
  return
}

// A swap is right only if both strips are read before either is written.
// CHECK-LABEL: func @reads_come_before_writes
// CHECK-NEXT:    tile.sweep {
// CHECK-NEXT:      %[[A:.*]] = tile.load %arg0
// CHECK-NEXT:      %[[B:.*]] = tile.load %arg1
// CHECK-NEXT:      tile.store %[[A]], %arg1
// CHECK-NEXT:      tile.store %[[B]], %arg0
func.func @reads_come_before_writes(%a: !data, %b: !data)
    attributes {tile.domain = #domain, tile.schedule = #strips} {
  %x = tile.load %a : !data -> !row
  %y = tile.load %b : !data -> !row
  tile.store %x, %b : !row -> !data
  tile.store %y, %a : !row -> !data
  return
}

// Blocks of 8 lie within a strip, so they need no sweep of their own.
// CHECK-LABEL: func @small_blocks_are_reduced_in_the_strip
// CHECK-NEXT:    tile.sweep {
// CHECK-NEXT:      tile.load
// CHECK-NEXT:      tile.reduce add %{{.*}} over [1, 8] : tensor<1x128xf32> -> tensor<1x16xf32>
// CHECK-NOT:     tile.sweep
func.func @small_blocks_are_reduced_in_the_strip(%in: !data, %out: !tile.view<f32, per = [1, 8]>)
    attributes {tile.domain = #domain, tile.schedule = #strips} {
  %x = tile.load %in : !data -> !row
  %sums = tile.reduce add %x over [1, 8] : !row -> tensor<1x125xf32>
  tile.store %sums, %out : tensor<1x125xf32> -> !tile.view<f32, per = [1, 8]>
  return
}

// A row that fits in registers is read once.
// CHECK-LABEL: func @no_strip_no_sweep
// CHECK-NEXT:    tile.load %arg0 : {{.*}} -> tensor<1x1000xf32>
// CHECK-NEXT:    tile.store
func.func @no_strip_no_sweep(%in: !data, %out: !data)
    attributes {tile.domain = #domain, tile.schedule = #whole} {
  %x = tile.load %in : !data -> !row
  tile.store %x, %out : !row -> !data
  return
}

// Down the rows it is the same: the columns keep their places, and only the rows are cut.
// CHECK-LABEL: func @sweeps_down_rows
// CHECK-NEXT:    %[[SUMS:.*]] = tile.sweep add -> tensor<1x32xf32> {
// CHECK-NEXT:      %[[X:.*]] = tile.load %arg0 : {{.*}} -> tensor<4x32xf32>
// CHECK-NEXT:      tile.yield %[[X]]
// CHECK-NEXT:    }
// CHECK-NEXT:    tile.sweep {
// CHECK-NEXT:      tile.broadcast %[[SUMS]] : tensor<1x32xf32> -> tensor<4x32xf32>
// CHECK-NEXT:      tile.store
func.func @sweeps_down_rows(%in: !data, %out: !data) attributes {
    tile.domain = #tile.domain<tile = [1000, 32], width = 64>,
    tile.schedule = #tile.schedule<walk = <reg = [r1, r2], lane = [c1, c2, c4, c8, c16], warp = []>,
                                   threads = 32, strip = 4, sweep = rows>} {
  %x = tile.load %in : !data -> tensor<1000x32xf32>
  %sums = tile.reduce add %x over [1000, 1] : tensor<1000x32xf32> -> tensor<1x32xf32>
  %wide = tile.broadcast %sums : tensor<1x32xf32> -> tensor<1000x32xf32>
  tile.store %wide, %out : tensor<1000x32xf32> -> !data
  return
}
