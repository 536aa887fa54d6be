// RUN: tilecast-opt %s --tile-assign-layouts --tile-distribute --cse | FileCheck %s

// One warp holds a 16x16 as the tensor cores leave it.
#whole = #tile.domain<tile = [16, 16], align = [1, 16]>
#ragged = #tile.domain<tile = [16, 16], align = [1, 8]>
#fragments = #tile.schedule<
    walk = <reg = [c1, r8, c8], lane = [c2, c4, r1, r2, r4], warp = []>, threads = 32>
// The same with channels on the M side.
#swapped = #tile.schedule<
    walk = <reg = [r1, c8, r8], lane = [r2, r4, c1, c2, c4], warp = []>, threads = 32>
!floats = !tile.view<f32>
!halves = !tile.view<bf16>
!per_row = !tile.view<f32, per = [1, 0]>
!per_block = !tile.view<f32, per = [1, 16]>
!x = tensor<16x16xf32>
!narrow = tensor<16x16xbf16>
!column = tensor<16x1xf32>

// The main loop knows the tile, and its team is only a part of the block.
// CHECK-LABEL: func @the_caller_gives_the_place
// CHECK-NOT:     {{thread_index|block_index|tile.return_if}}
// CHECK:         tile.write
func.func @the_caller_gives_the_place(%in: !floats, %out: !floats)
    attributes {tile.epilogue, tile.domain = #whole, tile.schedule = #fragments} {
  %x = tile.load %in : !floats -> !x
  tile.store %x, %out : !x -> !floats
  return
}

// Constant indices let the compiler keep the caller's array in registers.
// CHECK-LABEL: func @sums_are_registers
// CHECK-SAME:    %[[SUMS:arg[0-9]+]]: !emitc.opaque<"const float*">
// CHECK-NOT:     tile.read
// CHECK-COUNT-8: tile.call "sum_at"(%[[SUMS]], %c{{[0-7]}}_i32)
// CHECK-NOT:     {{sum_at|tile.read}}
func.func @sums_are_registers(%sums: !floats {tile.sums}, %out: !floats)
    attributes {tile.epilogue, tile.domain = #whole, tile.schedule = #fragments} {
  %x = tile.load %sums : !floats -> !x
  tile.store %x, %out : !x -> !floats
  return
}

// Past the edge a load gives zeros, but sums hold anything, which must not reach an amax.
// CHECK-LABEL: func @sums_are_masked_before_a_reduction
// CHECK:         %[[PAIR:.*]] = tile.absmax
// CHECK:         arith.select %{{.*}}, %[[PAIR]], %cst
func.func @sums_are_masked_before_a_reduction(%sums: !floats {tile.sums}, %out: !per_block)
    attributes {tile.epilogue, tile.domain = #ragged, tile.schedule = #fragments} {
  %x = tile.load %sums : !floats -> !x
  %amax = tile.reduce absmax %x over [1, 16] : !x -> !column
  tile.store %amax, %out : !column -> !per_block
  return
}

// One instruction stores the 16x16. The copy engine clips the tile, so nothing is masked.
// CHECK-LABEL: func @staged_fragments_take_one_store
// CHECK:         tile.call "swizzled"
// CHECK:         tile.run "store_fragments"
// CHECK-NOT:     {{store_fragments|tile.write}}
func.func @staged_fragments_take_one_store(%sums: !floats {tile.sums}, %out: !halves {tile.staged})
    attributes {tile.epilogue, tile.domain = #ragged, tile.schedule = #fragments} {
  %x = tile.load %sums : !floats -> !x
  %y = tile.convert %x : !x -> !narrow
  tile.store %y, %out : !narrow -> !halves
  return
}

// That instruction moves only 16-bit elements. These go in pairs, to a shared address.
// CHECK-LABEL: func @staged_floats_are_written_in_runs
// CHECK:         tile.call "swizzled"
// CHECK-COUNT-4: tile.write 8 at {{.*}} if %true, {{.*}} : i32
// CHECK-NOT:     {{store_fragments|tile.write}}
func.func @staged_floats_are_written_in_runs(%sums: !floats {tile.sums}, %out: !floats {tile.staged})
    attributes {tile.epilogue, tile.domain = #ragged, tile.schedule = #fragments} {
  %x = tile.load %sums : !floats -> !x
  tile.store %x, %out : !x -> !floats
  return
}

// No two of a thread's elements are adjacent in a row.
// CHECK-LABEL: func @swapped_fragments_are_written_singly
// CHECK-COUNT-8: tile.write 2 at {{.*}} if %true, {{.*}} : i32
// CHECK-NOT:     {{store_fragments|tile.write}}
func.func @swapped_fragments_are_written_singly(%sums: !floats {tile.sums}, %out: !halves {tile.staged})
    attributes {tile.epilogue, tile.domain = #whole, tile.schedule = #swapped} {
  %x = tile.load %sums : !floats -> !x
  %y = tile.convert %x : !x -> !narrow
  tile.store %y, %out : !narrow -> !halves
  return
}

// A padding row's entry in the map is not read, and an entry outside the view is not followed.
// CHECK-LABEL: func @a_routed_load_checks_both_rows
// CHECK:         %[[REAL:.*]] = arith.cmpi ult
// CHECK:         %[[ROW:.*]] = tile.read 4 at {{.*}} if %[[REAL]] :
// CHECK:         %[[EXISTS:.*]] = arith.cmpi ult, %[[ROW]], %arg
// CHECK:         %[[BOTH:.*]] = arith.andi %[[REAL]], %[[EXISTS]]
// CHECK:         arith.extui %[[ROW]]
// CHECK:         tile.read 4 at %arg{{.*}} if %[[BOTH]] :
func.func @a_routed_load_checks_both_rows(
    %map: !tile.view<i32, per = [1, 0]>, %count: i32, %in: !per_row, %out: !per_block)
    attributes {tile.epilogue, tile.domain = #whole, tile.schedule = #fragments} {
  %rows = tile.load %map : !tile.view<i32, per = [1, 0]> -> tensor<16x1xi32>
  %x = tile.gather %in[%rows below %count] : !per_row, tensor<16x1xi32> -> !column
  tile.store %x, %out : !column -> !per_block
  return
}
