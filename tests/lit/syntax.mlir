// What is printed can be read back, in the custom form and in the generic one.
// RUN: tilecast-opt %s | tilecast-opt - | FileCheck %s
// RUN: tilecast-opt %s --mlir-print-op-generic | tilecast-opt - | FileCheck %s

// Parameters come back in one order, and without those that have their default.
// CHECK-LABEL: func private @views(
// CHECK-SAME:    !tile.view<bf16>,
// CHECK-SAME:    !tile.view<f16, align = 8>,
// CHECK-SAME:    !tile.view<f32, per = [1, 128], transposed = true, pad = [4, 1]>,
// CHECK-SAME:    !tile.view<f8E8M0FNU, per = [1, 32], packing = words>)
func.func private @views(!tile.view<bf16, per = [1, 1], transposed = false>,
                         !tile.view<f16, align = 8>,
                         !tile.view<f32, pad = [4, 1], transposed = true, per = [1, 128]>,
                         !tile.view<f8E8M0FNU, per = [1, 32], packing = words>)

// CHECK-LABEL: func private @layout(
// CHECK-SAME:    #tile.layout<reg = [c1, r1*7], lane = [_, c2, c4, c8, c16], warp = [_*3]>
func.func private @layout(
    tensor<7x32xf32, #tile.layout<reg = [c1*2, r1*7], lane = [_, c2, c4, c8, c16], warp = [_*3]>>)

// CHECK-LABEL: func @program(
// CHECK-SAME:    #tile.domain<tile = [2, 64], width = 100, align = [1, 4]>
// CHECK-SAME:    #tile.schedule<walk = <reg = [c1, c2, r1], lane = [], warp = []>, threads = 64,
// CHECK-SAME:      strip = 4, wide = true, reverse = true>
// CHECK-NEXT:    tile.exit_if %arg1 : !tile.view<f32, per = [0, 0]>
// CHECK-NEXT:    %0 = tile.load %arg0 : !tile.view<bf16> -> tensor<2x64xbf16>
// CHECK-NEXT:    %1 = tile.convert %0 : tensor<2x64xbf16> -> tensor<2x64xf32>
// CHECK-NEXT:    %2 = tile.reduce add %1 over [1, 32] : tensor<2x64xf32> -> tensor<2x2xf32>
// CHECK-NEXT:    tile.raise %2, %arg1 : tensor<2x2xf32> -> !tile.view<f32, per = [0, 0]>
// CHECK-NEXT:    tile.store %0, %arg0 : tensor<2x64xbf16> -> !tile.view<bf16>
// CHECK-NEXT:    %3 = tile.sweep absmax -> tensor<2x1xf32> {
// CHECK-NEXT:      %4 = tile.broadcast %arg2 : f32 -> tensor<2x4xf32>
// CHECK-NEXT:      tile.yield %4 : tensor<2x4xf32>
!cell = !tile.view<f32, per = [0, 0]>
func.func @program(%data: !tile.view<bf16>, %cell: !cell, %number: f32) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 100, align = [1, 4]>,
    tile.schedule = #tile.schedule<walk = <reg = [c1, c2, r1], lane = [], warp = []>, threads = 64,
                                   strip = 4, wide = true, reverse = true>} {
  tile.exit_if %cell : !cell
  %codes = tile.load %data : !tile.view<bf16> -> tensor<2x64xbf16>
  %x = tile.convert %codes : tensor<2x64xbf16> -> tensor<2x64xf32>
  %sums = tile.reduce add %x over [1, 32] : tensor<2x64xf32> -> tensor<2x2xf32>
  tile.raise %sums, %cell : tensor<2x2xf32> -> !cell
  tile.store %codes, %data : tensor<2x64xbf16> -> !tile.view<bf16>
  %amax = tile.sweep absmax -> tensor<2x1xf32> {
    %strip = tile.broadcast %number : f32 -> tensor<2x4xf32>
    tile.yield %strip : tensor<2x4xf32>
  }
  return
}

// CHECK-LABEL: func @two_walks(
// CHECK-SAME:    !tile.view<f4E2M1FN, align = 2, wrap = 8, shift = 2>
// CHECK-SAME:    #tile.domain<tile = [16, 1], members = grouped, first_dims = true, offsets = true>
// CHECK-SAME:    cross = <reg = [], lane = [r1, r2, r4, r8], warp = []>, threads = 32, strip = 16, sweep = rows>
// CHECK-NEXT:    %0 = tile.index columns : tensor<16x1xi32>
// CHECK-NEXT:    %1 = tile.random columns -> tensor<16x1xf32>
// CHECK-NEXT:    %2 = tile.random rows from %arg1 : !tile.view<f32, per = [0, 0]> -> tensor<16x1xf32>
// CHECK-NEXT:    %3 = tile.hadamard %2, %arg2 : tensor<16x1xf32>
// CHECK-NEXT:    %4 = tile.relayout %3 : tensor<16x1xf32> -> tensor<16x1xf32>
// CHECK-NEXT:    tile.reserve %arg2 from %arg1 into %arg1 : !tile.view<f32, per = [0, 0]>, !tile.view<f32, per = [0, 0]>
func.func @two_walks(%data: !tile.view<f4E2M1FN, shift = 2, wrap = 8, align = 2>, %state: !cell, %bits: i32)
    attributes {
    tile.domain = #tile.domain<tile = [16, 1], members = grouped, first_dims = true, offsets = true>,
    tile.schedule = #tile.schedule<walk = <reg = [], lane = [r8, r4, r2, r1], warp = []>,
                                   cross = <reg = [], lane = [r1, r2, r4, r8], warp = []>,
                                   threads = 32, strip = 16, sweep = rows>} {
  %column = tile.index columns : tensor<16x1xi32>
  %unseeded = tile.random columns -> tensor<16x1xf32>
  %x = tile.random rows from %state : !cell -> tensor<16x1xf32>
  %y = tile.hadamard %x, %bits : tensor<16x1xf32>
  %z = tile.relayout %y : tensor<16x1xf32> -> tensor<16x1xf32>
  tile.reserve %bits from %state into %state : !cell, !cell
  return
}

// CHECK-LABEL: func @thread(
// CHECK-NEXT:    tile.return_if %arg1
// CHECK-NEXT:    %0 = tile.shared 64
// CHECK-NEXT:    %1 = tile.call "thread_index"() : () -> i32
// CHECK-NEXT:    %2:2 = tile.read 8 at %arg0[%arg0] if %arg1 {uncached} : i64 -> i32, i32
// CHECK-NEXT:    %3 = tile.extract %2#0[1] : bf16
// CHECK-NEXT:    %4 = tile.pack %3, %3 : bf16, bf16
// CHECK-NEXT:    tile.write 4 at %0[%1] if %arg1, %4 : i32
// CHECK-NEXT:    %5 = tile.absmax %arg2, %arg2
// CHECK-NEXT:    tile.run "barrier"() : () -> ()
func.func @thread(%address: i64, %flag: i1, %x: f32) {
  tile.return_if %flag
  %buffer = tile.shared 64
  %thread = tile.call "thread_index"() : () -> i32
  %words:2 = tile.read 8 at %address[%address] if %flag {uncached} : i64 -> i32, i32
  %high = tile.extract %words#0[1] : bf16
  %pair = tile.pack %high, %high : bf16, bf16
  tile.write 4 at %buffer[%thread] if %flag, %pair : i32
  %amax = tile.absmax %x, %x
  tile.run "barrier"() : () -> ()
  return
}
