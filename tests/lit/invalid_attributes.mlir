// Each rule of the types and attributes.
// RUN: tilecast-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a view cannot hold 'f64'}}
!view = !tile.view<f64>

// -----

// expected-error @+1 {{`per` must lie between 0 and 2^40}}
!view = !tile.view<f32, per = [1, -1]>

// -----

// expected-error @+1 {{`per` must lie between 0 and 2^40}}
!view = !tile.view<f32, per = [1, 1099511627777]>

// -----

// expected-error @+1 {{`pad` must lie between 1 and 128}}
!view = !tile.view<f32, pad = [0, 1]>

// -----

// expected-error @+1 {{`pad` must lie between 1 and 128}}
!view = !tile.view<f32, pad = [1, 129]>

// -----

// expected-error @+1 {{only 8-bit entries can be packed}}
!view = !tile.view<bf16, packing = words>

// -----

// expected-error @+1 {{`align` must be a power of two}}
!view = !tile.view<f32, align = 12>

// -----

// expected-error @+2 {{expected 'false' or 'true'}}
// expected-error @+1 {{failed to parse}}
!view = !tile.view<f32, transposed = yes>

// -----

// expected-error @+1 {{expected a digit such as r4, c8 or _}}
#layout = #tile.layout<reg = [x1], lane = [], warp = []>

// -----

// expected-error @+1 {{expected a digit such as r4, c8 or _}}
#layout = #tile.layout<reg = [c0], lane = [], warp = []>

// -----

// expected-error @+1 {{has more than 20 digits}}
#layout = #tile.layout<reg = [], lane = [_,_,_,_,_,_,_,_,_,_,_,_,_,_,_,_,_,_,_,_,_], warp = []>

// -----

// expected-error @+1 {{has a radix outside 2 to 255}}
#layout = #tile.layout<reg = [c1*1], lane = [], warp = []>

// -----

// expected-error @+1 {{has a radix outside 2 to 255}}
#layout = #tile.layout<reg = [c1*256], lane = [], warp = []>

// -----

// expected-error @+1 {{holds too many elements}}
#layout = #tile.layout<reg = [c1*255, r1], lane = [], warp = []>

// -----

// expected-error @+1 {{has a lane count that does not divide 32}}
#layout = #tile.layout<reg = [], lane = [c1*3], warp = []>

// -----

// A shuffle takes digit i for bit i of the lane.
// expected-error @+1 {{has a lane digit that is not a bit}}
#layout = #tile.layout<reg = [], lane = [c1*4], warp = []>

// -----

// expected-error @+1 {{has warp digits without 32 lanes}}
#layout = #tile.layout<reg = [], lane = [c1], warp = [c2]>

// -----

// expected-error @+1 {{replicates a register}}
#layout = #tile.layout<reg = [_], lane = [], warp = []>

// -----

// expected-error @+1 {{skips or repeats elements}}
#layout = #tile.layout<reg = [c1, c4], lane = [], warp = []>

// -----

// expected-error @+1 {{skips or repeats elements}}
#layout = #tile.layout<reg = [c1], lane = [c1], warp = []>

// -----

// expected-error @+1 {{`tile` and `width` must lie between 1 and 2^40}}
#domain = #tile.domain<tile = [0, 8], width = 8>

// -----

// expected-error @+1 {{`tile` and `width` must lie between 1 and 2^40}}
#domain = #tile.domain<tile = [1, 8], width = 1099511627777>

// -----

// expected-error @+1 {{`align` must divide `tile` and `width`}}
#domain = #tile.domain<tile = [1, 8], width = 46, align = [1, 8]>

// -----

// expected-error @+1 {{`align` must divide `tile` and `width`}}
#domain = #tile.domain<tile = [1, 4], width = 64, align = [1, 8]>

// -----

// expected-error @+1 {{`threads` must be whole warps and whole teams, at most 1024}}
#schedule = #tile.schedule<walk = <reg = [c1], lane = [], warp = []>, threads = 48>

// -----

// expected-error @+1 {{`threads` must be whole warps and whole teams, at most 1024}}
#schedule = #tile.schedule<walk = <reg = [c1], lane = [], warp = []>, threads = 2048>

// -----

// expected-error @+1 {{`threads` must be whole warps and whole teams, at most 1024}}
#schedule = #tile.schedule<walk = <reg = [], lane = [c1, c2, c4, c8, c16], warp = [r1]>, threads = 96>

// -----

// expected-error @+1 {{`strip` must not be wider than `walk`}}
#schedule = #tile.schedule<walk = <reg = [c1], lane = [], warp = []>, threads = 32, strip = 4>

// -----

// expected-error @+1 {{`wrap` and `shift` must be multiples of `align`, in a view of single columns}}
!view = !tile.view<f32, wrap = 12, align = 8>

// -----

// expected-error @+1 {{`wrap` and `shift` must be multiples of `align`, in a view of single columns}}
!view = !tile.view<f32, wrap = 16, shift = 4, align = 8>

// -----

// expected-error @+1 {{`wrap` and `shift` must be multiples of `align`, in a view of single columns}}
!view = !tile.view<f32, shift = 1>

// -----

// expected-error @+1 {{`wrap` and `shift` must be multiples of `align`, in a view of single columns}}
!view = !tile.view<f32, wrap = 64, per = [1, 32]>

// -----

// expected-error @+1 {{only 8-bit entries can be packed}}
!view = !tile.view<f32, packing = swizzled_128x4>

// -----

// expected-error @+1 {{`strip` must not be wider than `walk`}}
#schedule = #tile.schedule<walk = <reg = [c1], lane = [], warp = []>, threads = 32, strip = 2, sweep = rows>

// -----

// expected-error @+1 {{`cross` must have the threads and the shape of `walk`}}
#schedule = #tile.schedule<walk = <reg = [c1], lane = [], warp = []>, cross = <reg = [r1], lane = [], warp = []>, threads = 32>

// -----

// expected-error @+1 {{`cross` must have the threads and the shape of `walk`}}
#schedule = #tile.schedule<walk = <reg = [c1], lane = [], warp = []>, cross = <reg = [], lane = [c1], warp = []>, threads = 32>
