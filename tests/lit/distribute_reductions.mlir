// RUN: tilecast-opt %s --tile-assign-layouts --tile-distribute | FileCheck %s

// A lane holds 8 columns, a warp 256, and two warps the tile.
#domain = #tile.domain<tile = [1, 512], width = 512, align = [1, 8]>
#schedule = #tile.schedule<walk = <reg = [c1, c2, c4], lane = [c8, c16, c32, c64, c128], warp = [c256]>,
                           threads = 64>
!data = !tile.view<f32, align = 8>
!cell = !tile.view<f32, per = [0, 0]>
!x = tensor<1x512xf32>

// A block of 4 is half a thread's registers: two results, and no other thread takes part.
// CHECK-LABEL: func @register_block_stays_in_thread
// CHECK-NOT:     tile.{{run|shared}}
// CHECK-COUNT-2: tile.absmax {{%[0-9]+, %[0-9]+, %[0-9]+, %[0-9]+$}}
// CHECK-NOT:     tile.{{run|shared|absmax}}
func.func @register_block_stays_in_thread(%in: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %amax = tile.reduce absmax %x over [1, 4] : !x -> tensor<1x128xf32>
  return
}

// A block of 32 spans 4 lanes: two shuffles.
// CHECK-LABEL: func @row_block_stays_in_warp
// CHECK-NOT:     tile.shared
// CHECK:         tile.run "shuffle_xor"(%{{.*}}, %c1_i32
// CHECK:         tile.run "shuffle_xor"(%{{.*}}, %c2_i32
// CHECK-NOT:     tile.{{run|shared}}
func.func @row_block_stays_in_warp(%in: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %amax = tile.reduce absmax %x over [1, 32] : !x -> tensor<1x16xf32>
  return
}

// Magnitudes are ordered as their bits are, so one integer reduction replaces five shuffles.
// CHECK-LABEL: func @amax_of_a_warp_is_one_instruction
// CHECK-NOT:     tile.run
// CHECK:         tile.run "warp_max"
// CHECK-NOT:     tile.{{run|shared}}
func.func @amax_of_a_warp_is_one_instruction(%in: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %amax = tile.reduce absmax %x over [1, 256] : !x -> tensor<1x2xf32>
  return
}

// Each warp leaves one float, and every thread reads both, so no broadcast follows.
// CHECK-LABEL: func @warps_meet_in_shared_memory
// CHECK-COUNT-5: tile.run "shuffle_xor"
// CHECK:         %[[BUFFER:.*]] = tile.shared 8
// CHECK:         tile.write 4 at %[[BUFFER]]
// CHECK:         tile.read 8 at %[[BUFFER]]
// CHECK:         arith.addf
// CHECK-NEXT:    return
func.func @warps_meet_in_shared_memory(%in: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %sum = tile.reduce add %x over [1, 512] : !x -> tensor<1x1xf32>
  return
}

// Atomics on one address take turns, so a block reduces first and only thread 0 issues one.
// CHECK-LABEL: func @one_atomic_for_the_block
// CHECK:         %[[THREAD:.*]] = tile.call "thread_index"
// CHECK:         tile.run "warp_max"
// CHECK:         tile.shared 8
// CHECK:         %[[FIRST:.*]] = arith.cmpi eq, %[[THREAD]], %c0_i32
// CHECK-NEXT:    tile.run "atomic_raise"(%{{.*}}, %{{.*}}, %[[FIRST]])
// CHECK-NEXT:    return
func.func @one_atomic_for_the_block(%in: !data, %amax: !cell)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  tile.raise %x, %amax : !x -> !cell
  return
}

// What a load gives past the edge is zero, which changes no amax.
// CHECK-LABEL: func @loaded_values_need_no_mask
// CHECK-NOT:     arith.select
func.func @loaded_values_need_no_mask(%in: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %amax = tile.reduce absmax %x over [1, 8] : !x -> tensor<1x64xf32>
  return
}

// A computed value may be anything there. Its 8 elements are inside together, so one mask serves.
// CHECK-LABEL: func @computed_values_are_masked_once
// CHECK-NOT:     arith.select
// CHECK:         %[[PART:.*]] = tile.absmax
// CHECK:         arith.select %{{.*}}, %[[PART]], %cst
// CHECK-NOT:     arith.select
func.func @computed_values_are_masked_once(%in: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %y = arith.divf %x, %x : !x
  %amax = tile.reduce absmax %y over [1, 8] : !x -> tensor<1x64xf32>
  return
}

// Registers that a broadcast made equal share one division.
// CHECK-LABEL: func @equal_registers_are_computed_once
// CHECK:         arith.divf
// CHECK-NOT:     arith.divf
func.func @equal_registers_are_computed_once(%number: f32)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.broadcast %number : f32 -> !x
  %y = arith.divf %x, %x : !x
  return
}

// A thread carries its own part through the strips, and meets the other lanes once, at the end.
// CHECK-LABEL: func @sweep_exchanges_after_the_loop
// CHECK:         scf.for {{.*}} iter_args
// CHECK-NOT:       tile.run
// CHECK:           scf.yield
// CHECK:         tile.run "warp_max"
func.func @sweep_exchanges_after_the_loop(%in: !data) attributes {tile.domain = #domain,
    tile.schedule = #tile.schedule<walk = <reg = [], lane = [c1, c2, c4, c8, c16], warp = []>,
                                   threads = 32, strip = 32>} {
  %amax = tile.sweep absmax -> tensor<1x1xf32> {
    %x = tile.load %in : !data -> tensor<1x32xf32>
    tile.yield %x : tensor<1x32xf32>
  }
  return
}
