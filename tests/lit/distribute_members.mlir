// RUN: tilecast-opt %s --tile-assign-layouts --tile-distribute --canonicalize --cse \
// RUN:   --tile-place-launch-waits | FileCheck %s

#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 32>
!data = !tile.view<f32>
!one = tensor<1x1xf32>

// Members of one size are found by a division.
// CHECK-LABEL: func @equal_members_need_no_search
// CHECK-NOT:     {{scf.for|tile.read}}
// CHECK:         scf.if
func.func @equal_members_need_no_search(%in: !data, %out: !data) attributes {tile.schedule = #schedule,
    tile.domain = #tile.domain<tile = [1, 1], width = 64, members = grouped>} {
  %x = tile.load %in : !data -> !one
  tile.store %x, %out : !one -> !data
  return
}

// Each warp adds up the sizes, which the previous kernel may have written. They are not trusted: the
// member must end inside both buffers, whose sizes come in place of the pitches.
// CHECK-LABEL: func @sizes_on_the_device_are_checked
// CHECK:         tile.run "wait_for_previous_kernel"
// CHECK:         scf.for {{.*}} step %c32_i32
// CHECK:           tile.read 8
// CHECK:           tile.run "warp_prefix_sum"
// CHECK:         %[[IN_FITS:.*]] = arith.cmpi ule, %{{.*}}, %arg2 : i64
// CHECK:         %[[SO_FAR:.*]] = arith.andi %{{.*}}, %[[IN_FITS]]
// CHECK:         %[[OUT_FITS:.*]] = arith.cmpi ule, %{{.*}}, %arg4 : i64
// CHECK:         %[[USABLE:.*]] = arith.andi %[[SO_FAR]], %[[OUT_FITS]]
// CHECK:         scf.if %[[USABLE]] {
// CHECK:           tile.read 4
// CHECK-NEXT:      tile.write 4
// CHECK-NEXT:    }
func.func @sizes_on_the_device_are_checked(%in: !data, %out: !data) attributes {tile.schedule = #schedule,
    tile.domain = #tile.domain<tile = [1, 1], width = 64, members = grouped, first_dims = true>} {
  %x = tile.load %in : !data -> !one
  tile.store %x, %out : !one -> !data
  return
}

// The host has no tight bound on the blocks, so the grid loops over as many as the sizes need.
// CHECK-LABEL: func @unknown_widths_loop
// CHECK-DAG:     %[[BLOCKS:.*]] = tile.call "block_count"
// CHECK-DAG:     %[[BLOCK:.*]] = tile.call "block_index"
// CHECK:         %[[NEEDED:.*]] = tile.run "warp_sum"(%{{.*}}#2)
// CHECK:         scf.for {{.*}} = %[[BLOCK]] to %[[NEEDED]] step %[[BLOCKS]]
// CHECK:           scf.if
func.func @unknown_widths_loop(%in: !data, %out: !data) attributes {tile.schedule = #schedule,
    tile.domain = #tile.domain<tile = [1, 1], members = grouped>} {
  %x = tile.load %in : !data -> !one
  tile.store %x, %out : !one -> !data
  return
}

// Six steps search the 64 records. The table is a parameter, so all of that precedes the wait.
// CHECK-LABEL: func @a_list_is_searched_before_the_wait
// CHECK-SAME:    __grid_constant__ Table
// CHECK-COUNT-6: arith.select
// CHECK-NOT:     {{arith.select|scf.}}
// CHECK:         tile.run "wait_for_previous_kernel"
// CHECK-NOT:     table_word
// CHECK:         tile.read 4
func.func @a_list_is_searched_before_the_wait(%in: !data, %out: !data) attributes {tile.schedule = #schedule,
    tile.domain = #tile.domain<tile = [1, 1], width = 64, members = list>} {
  %x = tile.load %in : !data -> !one
  tile.store %x, %out : !one -> !data
  return
}

// A shared view is read where it is, with its own pitch, whatever its operand.
// CHECK-LABEL: func @a_shared_view_is_no_members
// CHECK:         scf.if
// CHECK:           tile.read 4 at %arg1[
func.func @a_shared_view_is_no_members(%in: !data {tile.shared}, %out: !data) attributes {tile.schedule = #schedule,
    tile.domain = #tile.domain<tile = [1, 1], width = 64, members = grouped>} {
  %x = tile.load %in : !data -> !one
  tile.store %x, %out : !one -> !data
  return
}
