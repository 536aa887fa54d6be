// RUN: tilecast-opt %s --tile-assign-layouts --tile-distribute --canonicalize --cse | FileCheck %s

#domain = #tile.domain<tile = [16, 8], width = 8, align = [4, 4]>
#one_team = #tile.schedule<walk = <reg = [c1, c2], lane = [c4, r1, r2, r4, r8], warp = []>,
                           cross = <reg = [r1, r2], lane = [r4, r8, c1, c2, c4], warp = []>, threads = 32>
#two_teams = #tile.schedule<walk = <reg = [c1, c2], lane = [c4, r1, r2, r4, r8], warp = []>,
                            cross = <reg = [r1, r2], lane = [r4, r8, c1, c2, c4], warp = []>, threads = 64>
!data = !tile.view<f32, align = 4>
!transposed = !tile.view<f32, transposed = true, align = 4>
!x = tensor<16x8xf32>

// Device memory sees whole vectors on both sides. The buffer has 16 rows of 32 bytes, and a gap of 16
// after each 4 rows, so that the readers of one column meet different banks.
// CHECK-LABEL: func @relayout_transposes_in_shared_memory
// CHECK:         tile.read 16 at %arg1
// CHECK:         %[[BUFFER:.*]] = tile.shared 576
// CHECK:         tile.write 16 at %[[BUFFER]]
// CHECK-COUNT-4: tile.read 4 at %[[BUFFER]]
// CHECK-NOT:     tile.read
// CHECK:         tile.write 16 at %arg3
// CHECK-NOT:     tile.write
func.func @relayout_transposes_in_shared_memory(%in: !data, %out: !transposed)
    attributes {tile.domain = #domain, tile.schedule = #one_team} {
  %x = tile.load %in : !data -> !x
  tile.store %x, %out : !x -> !transposed
  return
}

// CHECK-LABEL: func @each_team_has_its_own_part
// CHECK:         tile.shared 1152
// CHECK:         arith.muli %{{.*}}, %c576_i32
func.func @each_team_has_its_own_part(%in: !data, %out: !transposed)
    attributes {tile.domain = #domain, tile.schedule = #two_teams} {
  %x = tile.load %in : !data -> !x
  tile.store %x, %out : !x -> !transposed
  return
}

#column = #tile.domain<tile = [16, 1], width = 8>
!plain = !tile.view<f32>
!column = tensor<16x1xf32>

// A thread with all 16 rows needs four stages of 8 butterflies, and no other thread.
// CHECK-LABEL: func @hadamard_in_registers
// CHECK-NOT:      tile.run
// CHECK-COUNT-32: arith.subf
// CHECK-NOT:      {{arith.subf|tile.run}}
func.func @hadamard_in_registers(%data: !plain, %signs: i32) attributes {tile.domain = #column,
    tile.schedule = #tile.schedule<walk = <reg = [r1, r2, r4, r8], lane = [], warp = []>, threads = 32>} {
  %x = tile.load %data : !plain -> !column
  %y = tile.hadamard %x, %signs : !column
  tile.store %y, %data : !column -> !plain
  return
}

// The order of the stages decides the rounding, so it follows the rows and not the lanes: strides 8,
// 4 and 2 are lane bits 1, 0 and 2, and stride 1 is in registers.
// CHECK-LABEL: func @hadamard_over_lanes
// CHECK-COUNT-2: tile.run "shuffle_xor"(%{{.*}}, %c2_i32)
// CHECK-COUNT-2: tile.run "shuffle_xor"(%{{.*}}, %c1_i32)
// CHECK-COUNT-2: tile.run "shuffle_xor"(%{{.*}}, %c4_i32)
// CHECK-NOT:     tile.run
// CHECK:         arith.subf
// CHECK-NOT:     tile.run
func.func @hadamard_over_lanes(%data: !plain, %signs: i32) attributes {tile.domain = #column,
    tile.schedule = #tile.schedule<walk = <reg = [r1], lane = [r4, r8, r2], warp = []>, threads = 32>} {
  %x = tile.load %data : !plain -> !column
  %y = tile.hadamard %x, %signs : !column
  tile.store %y, %data : !column -> !plain
  return
}
