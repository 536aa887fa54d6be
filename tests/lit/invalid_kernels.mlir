// What the passes reject, in programs that verify.
// RUN: tilecast-opt %s --split-input-file --verify-diagnostics --tile-lower

// expected-error @+1 {{a kernel needs a tile.domain, a tile.schedule and a body of one block}}
func.func @no_schedule() attributes {tile.domain = #tile.domain<tile = [1, 1], width = 1>} {
  return
}

// -----

#domain = #tile.domain<tile = [1, 64], width = 256>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 32>
// expected-error @+1 {{a kernel needs a tile.domain, a tile.schedule and a body of one block}}
func.func private @no_body() attributes {tile.domain = #domain, tile.schedule = #schedule}

// -----

// A block of 32 would need two strips at once.
#domain = #tile.domain<tile = [1, 64], width = 256>
#schedule = #tile.schedule<walk = <reg = [c1*16], lane = [], warp = []>, threads = 32, strip = 16>
func.func @block_wider_than_strip(%x: f32) attributes {tile.domain = #domain, tile.schedule = #schedule} {
  // expected-error @+1 {{has blocks that straddle strips of 16}}
  %y = tile.broadcast %x : f32 -> tensor<1x2xf32>
  return
}

// -----

// Columns 2 and 3 differ only in the digit c1, yet lie in different blocks of 3.
#domain = #tile.domain<tile = [1, 6], width = 256>
#schedule = #tile.schedule<walk = <reg = [c1, c2*3], lane = [], warp = []>, threads = 32>
func.func @digit_straddles_blocks(%x: f32) attributes {tile.domain = #domain, tile.schedule = #schedule} {
  // expected-error @+1 {{has blocks that the schedule's walk straddles}}
  %y = tile.broadcast %x : f32 -> tensor<1x2xf32>
  return
}

// -----

#domain = #tile.domain<tile = [1, 64], width = 256>
#schedule = #tile.schedule<walk = <reg = [c1], lane = [], warp = []>, threads = 32>
func.func @walk_too_small(%x: f32) attributes {tile.domain = #domain, tile.schedule = #schedule} {
  // expected-error @+1 {{is larger than the schedule's walk}}
  %y = tile.broadcast %x : f32 -> tensor<1x64xf32>
  return
}

// -----

// Butterflies use shuffles, which do not reach another warp.
#domain = #tile.domain<tile = [16, 32], width = 32>
#schedule = #tile.schedule<walk = <reg = [r1, r2, r4], lane = [c1, c2, c4, c8, c16], warp = [r8]>, threads = 64>
func.func @hadamard_over_warps(%x: f32, %signs: i32) attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %y = tile.broadcast %x : f32 -> tensor<16x32xf32>
  // expected-error @+1 {{needs each 16 rows in one warp}}
  %z = tile.hadamard %y, %signs : tensor<16x32xf32>
  return
}

// -----

// Two threads would write the halves of one byte.
#domain = #tile.domain<tile = [1, 2], width = 64, align = [1, 2]>
#schedule = #tile.schedule<walk = <reg = [], lane = [c1], warp = []>, threads = 32>
!codes = !tile.view<f4E2M1FN, align = 2>
func.func @pair_in_two_threads(%x: f32, %out: !codes) attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %y = tile.broadcast %x : f32 -> tensor<1x2xf32>
  %z = tile.convert %y : tensor<1x2xf32> -> tensor<1x2xf4E2M1FN>
  // expected-error @+1 {{needs 4-bit elements in aligned pairs}}
  tile.store %z, %out : tensor<1x2xf4E2M1FN> -> !codes
  return
}

// -----

// A row might start in the middle of a byte.
#domain = #tile.domain<tile = [1, 2], width = 64, align = [1, 2]>
#schedule = #tile.schedule<walk = <reg = [c1], lane = [], warp = []>, threads = 32>
func.func @unaligned_pair(%in: !tile.view<f4E2M1FN>) attributes {tile.domain = #domain, tile.schedule = #schedule} {
  // expected-error @+1 {{needs 4-bit elements in aligned pairs}}
  %x = tile.load %in : !tile.view<f4E2M1FN> -> tensor<1x2xf4E2M1FN>
  return
}

// -----

// The buffer holds pairs along a row, and the cross walk would read half of each.
#domain = #tile.domain<tile = [2, 2], width = 64, align = [2, 2]>
#schedule = #tile.schedule<walk = <reg = [c1], lane = [r1], warp = []>,
                           cross = <reg = [r1], lane = [c1], warp = []>, threads = 32>
!codes = !tile.view<f4E2M1FN, align = 2>
!transposed = !tile.view<f4E2M1FN, transposed = true, align = 2>
func.func @relayout_splits_pairs(%in: !codes, %out: !transposed) attributes {tile.domain = #domain, tile.schedule = #schedule} {
  // expected-error @+1 {{needs 4-bit elements in aligned pairs}}
  %x = tile.load %in : !codes -> tensor<2x2xf4E2M1FN>
  tile.store %x, %out : tensor<2x2xf4E2M1FN> -> !transposed
  return
}
