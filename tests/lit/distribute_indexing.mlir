// RUN: tilecast-opt %s --tile-assign-layouts --tile-distribute | FileCheck %s

// A lane holds 2 columns, a warp 64, and two warps the tile.
#domain = #tile.domain<tile = [1, 128], width = 128, align = [1, 2]>
#schedule = #tile.schedule<walk = <reg = [c1], lane = [c2, c4, c8, c16, c32], warp = [c64]>, threads = 64>
!data = !tile.view<f32, align = 2>
!ids = !tile.view<i64, per = [1, 0]>
!x = tensor<1x128xf32>
!id = tensor<1x1xi32>

// CHECK-LABEL: func @swap_in_registers_is_free
// CHECK-NOT:     tile.{{run|shared}}
// CHECK:         return
func.func @swap_in_registers_is_free(%in: !data, %out: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %y = tile.swap %x by 1 : !x
  tile.store %y, %out : !x -> !data
  return
}

// CHECK-LABEL: func @swap_across_lanes_shuffles
// CHECK-COUNT-2: tile.run "shuffle_xor"(%{{.*}}, %c4_i32
// CHECK-NOT:     tile.shared
func.func @swap_across_lanes_shuffles(%in: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %y = tile.swap %x by 8 : !x
  return
}

// CHECK-LABEL: func @swap_across_warps_meets_in_shared_memory
// CHECK:         tile.shared 512
func.func @swap_across_warps_meets_in_shared_memory(%in: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %y = tile.swap %x by 64 : !x
  return
}

// Each lane holds one entry of the table.
// CHECK-LABEL: func @lookup_is_a_shuffle
// CHECK-COUNT-2: tile.run "from_lane"
// CHECK-NOT:     tile.shared
func.func @lookup_is_a_shuffle()
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %i = tile.index columns : tensor<1x128xi32>
  %y = tile.lookup %i in [0.5, 1.5, 4.0, 8.0, 9.0] : tensor<1x128xi32> -> !x
  return
}

// CHECK-LABEL: func @scatter_is_masked_by_the_count
// CHECK:         arith.cmpi ult
// CHECK:         tile.write 8
func.func @scatter_is_masked_by_the_count(%in: !data, %ids: !ids, %count: i32, %out: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %rows = tile.load %ids : !ids -> !id
  tile.scatter %x, %out[%rows below %count] : !x, !id -> !data
  return
}

// CHECK-LABEL: func @pick_reads_one_element
// CHECK:         tile.read 8
// CHECK:         tile.read 4
// CHECK-NOT:     tile.read
func.func @pick_reads_one_element(%in: !data, %ids: !ids)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %columns = tile.load %ids : !ids -> !id
  %y = tile.pick %in[%columns] : !data, !id -> tensor<1x1xf32>
  return
}

// The block decides as one, so that no thread is missing at a later barrier.
// CHECK-LABEL: func @a_whole_block_exits
// CHECK:         tile.shared
// CHECK:         tile.return_if
func.func @a_whole_block_exits(%ids: !ids)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %id = tile.load %ids : !ids -> !id
  %row = tile.index rows : !id
  %live = arith.cmpi slt, %row, %id : !id
  tile.exit_unless %live : tensor<1x1xi1>
  return
}

// The maximum and the sum cross the warps together, behind one barrier.
// CHECK-LABEL: func @logsumexp_is_one_exchange
// CHECK:         tile.shared
// CHECK-NOT:     tile.shared
// CHECK:         return
func.func @logsumexp_is_one_exchange(%in: !data)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  %y = tile.reduce logsumexp %x over [1, 128] : !x -> tensor<1x1xf32>
  return
}
