// What has no exact counterpart in C is refused, never approximated.
// RUN: tilecast-opt %s --tile-lower-to-emitc --split-input-file --verify-diagnostics

// All integers are unsigned.
#domain = #tile.domain<tile = [1, 1], width = 1>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 32>
func.func @signed_comparison(%x: i32 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  // expected-error @+1 {{is not supported in a kernel}}
  %y = arith.cmpi slt, %x, %x : i32
  return
}

// -----

// This is true for NaN, and C's `<` is not.
#domain = #tile.domain<tile = [1, 1], width = 1>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 32>
func.func @unordered_comparison(%x: f32 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  // expected-error @+1 {{is not supported in a kernel}}
  %y = arith.cmpf ult, %x, %x : f32
  return
}

// -----

// No primitive computes it.
#domain = #tile.domain<tile = [1, 1], width = 1>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 32>
func.func @no_primitive(%x: f32 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  // expected-error @+1 {{is not supported in a kernel}}
  %y = math.tan %x : f32
  return
}
