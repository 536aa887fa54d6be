// RUN: tilecast-opt %s --tile-assign-layouts --tile-distribute --cse | FileCheck %s

// A lane holds 8 columns, and 4 lanes the tile.
#even = #tile.domain<tile = [1, 32], width = 64, align = [1, 8]>
#ragged = #tile.domain<tile = [1, 32], width = 40, align = [1, 8]>
#schedule = #tile.schedule<walk = <reg = [c1, c2, c4], lane = [c8, c16], warp = []>, threads = 32>
!data = !tile.view<f32, align = 8>
!scales = !tile.view<f32, per = [1, 32]>
!padded = !tile.view<f32, per = [1, 32], transposed = true, pad = [4, 1]>
!cell = !tile.view<f32, per = [0, 0]>
!x = tensor<1x32xf32>
!one = tensor<1x1xf32>

// 8 aligned floats are two of the widest accesses.
// CHECK-LABEL: func @aligned_rows_use_16_bytes
// CHECK-COUNT-2: tile.read 16
// CHECK-NOT:     tile.read
// CHECK-COUNT-2: tile.write 16
// CHECK-NOT:     tile.write
func.func @aligned_rows_use_16_bytes(%in: !data, %out: !data)
    attributes {tile.domain = #even, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  tile.store %x, %out : !x -> !data
  return
}

// A wider access than the view's alignment would fault.
// CHECK-LABEL: func @alignment_limits_the_access
// CHECK-COUNT-4: tile.read 8
// CHECK-NOT:     tile.read
func.func @alignment_limits_the_access(%in: !tile.view<f32, align = 2>, %out: !data)
    attributes {tile.domain = #even, tile.schedule = #schedule} {
  %x = tile.load %in : !tile.view<f32, align = 2> -> !x
  tile.store %x, %out : !x -> !data
  return
}

// Tiles divide the width, so only the row can be outside.
// CHECK-LABEL: func @even_width_checks_only_rows
// CHECK:         %[[INSIDE:.*]] = arith.cmpi ult, %{{.*}}, %arg{{[0-9]+}} : i32
// CHECK-NOT:     arith.cmpi
// CHECK:         tile.read 16 {{.*}} if %[[INSIDE]] :
func.func @even_width_checks_only_rows(%in: !data, %out: !data)
    attributes {tile.domain = #even, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  tile.store %x, %out : !x -> !data
  return
}

// The second tile of a row ends at column 40, and the next row's data lies behind it.
// CHECK-LABEL: func @ragged_width_checks_columns_too
// CHECK:         %[[COLUMN:.*]] = arith.cmpi ult, %{{.*}}, %c40_i32
// CHECK:         %[[INSIDE:.*]] = arith.andi %{{.*}}, %[[COLUMN]]
// CHECK:         tile.read 16 {{.*}} if %[[INSIDE]] :
// CHECK:         tile.write 16 {{.*}} if %[[INSIDE]],
func.func @ragged_width_checks_columns_too(%in: !data, %out: !data)
    attributes {tile.domain = #ragged, tile.schedule = #schedule} {
  %x = tile.load %in : !data -> !x
  tile.store %x, %out : !x -> !data
  return
}

// Four lanes hold the scale, and the first of them writes it.
// CHECK-LABEL: func @one_holder_writes
// CHECK:         %[[LANE:.*]] = arith.remui %{{.*}}, %c4_i32
// CHECK:         %[[FIRST:.*]] = arith.cmpi eq, %[[LANE]], %c0_i32
// CHECK:         %[[WRITES:.*]] = arith.andi %[[FIRST]],
// CHECK:         tile.write 4 {{.*}} if %[[WRITES]],
// CHECK-NOT:     tile.write
func.func @one_holder_writes(%s: f32, %out: !scales)
    attributes {tile.domain = #even, tile.schedule = #schedule} {
  %scale = tile.broadcast %s : f32 -> !one
  tile.store %scale, %out : !one -> !scales
  return
}

// No tile covers the padding, so the whole grid zeroes it afterwards.
// CHECK-LABEL: func @padding_is_zeroed
// CHECK:         tile.write 4
// CHECK:         scf.for
// CHECK:           tile.write 4 {{.*}} if %true, %c0_i32
func.func @padding_is_zeroed(%s: f32, %out: !padded)
    attributes {tile.domain = #even, tile.schedule = #schedule} {
  %scale = tile.broadcast %s : f32 -> !one
  tile.store %scale, %out : !one -> !padded
  return
}

// A view that is only read may be in read-only memory.
// CHECK-LABEL: func @padding_of_an_input_is_left_alone
// CHECK-NOT:     tile.write
func.func @padding_of_an_input_is_left_alone(%in: !padded)
    attributes {tile.domain = #even, tile.schedule = #schedule} {
  %scale = tile.load %in : !padded -> !one
  return
}

// Only exactly 1.0 ends the kernel: not NaN, and not any other non-zero value.
// CHECK-LABEL: func @the_flag_must_be_one
// CHECK:         %[[ONE:.*]] = arith.constant 1.000000e+00 : f32
// CHECK:         %[[SET:.*]] = arith.cmpf oeq, %{{.*}}, %[[ONE]]
// CHECK:         tile.return_if %[[SET]]
func.func @the_flag_must_be_one(%flag: !cell)
    attributes {tile.domain = #even, tile.schedule = #schedule} {
  tile.exit_if %flag : !cell
  return
}

// Past 2^31 elements the tile's number needs 64 bits, so it is widened before any product.
// CHECK-LABEL: func @wide_indices
// CHECK:         %[[BLOCK:.*]] = tile.call "block_index"
// CHECK:         arith.extui %[[BLOCK]] : i32 to i64
// CHECK-NOT:     arith.trunci
// CHECK:         arith.cmpi ult, %{{.*}}, %arg{{[0-9]+}} : i64
func.func @wide_indices(%in: !data, %out: !data) attributes {tile.domain = #even,
    tile.schedule = #tile.schedule<walk = <reg = [c1, c2, c4], lane = [c8, c16], warp = []>,
                                   threads = 32, wide = true>} {
  %x = tile.load %in : !data -> !x
  tile.store %x, %out : !x -> !data
  return
}

// The index is entry 3 of its row. It decides both where the row is read and whether.
// CHECK-LABEL: func @gather_follows_and_checks_its_index
// CHECK-SAME:    tile.gathers
// CHECK:         arith.constant 12 : i64
// CHECK:         %[[ROW:.*]] = tile.read 4
// CHECK-DAG:     arith.cmpi ult, %[[ROW]], %arg
// CHECK-DAG:     arith.extui %[[ROW]]
// CHECK-COUNT-2: tile.read 16
func.func @gather_follows_and_checks_its_index(
    %map: !tile.view<i32, per = [1, 0]>, %count: i32, %in: !data, %out: !data)
    attributes {tile.domain = #even, tile.schedule = #schedule} {
  %rows = tile.load_column %map[3] : !tile.view<i32, per = [1, 0]> -> tensor<1x1xi32>
  %x = tile.gather %in[%rows below %count] : !data, tensor<1x1xi32> -> !x
  tile.store %x, %out : !x -> !data
  return
}
