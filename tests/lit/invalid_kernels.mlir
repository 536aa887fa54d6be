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
  // expected-error @+1 {{has blocks that straddle strips of 16 columns}}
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
