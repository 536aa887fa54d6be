// RUN: tilecast-opt %s --tile-lower-to-emitc --tile-form-expressions | FileCheck %s

#domain = #tile.domain<tile = [1, 1], width = 1>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 64>

// A call stays where it is, since it may have an effect. Arithmetic joins the call that uses it.
// CHECK-LABEL: emitc.func @arithmetic_joins_its_user
// CHECK-NEXT:    expression
// CHECK-NEXT:      call_opaque "first"
// CHECK:         expression
// CHECK-NEXT:      mul
// CHECK-NEXT:      add
// CHECK-NEXT:      call_opaque "second"
func.func @arithmetic_joins_its_user(%x: f32 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.run "first"() : () -> f32
  %b = arith.mulf %a, %x : f32
  %c = arith.addf %b, %x : f32
  %d = tile.run "second"(%c) : (f32) -> f32
  return
}

// Each squaring doubles the text, so a long value that is used twice gets a variable.
// CHECK-LABEL: emitc.func @long_values_are_written_once
// CHECK-NEXT:    expression
// CHECK-COUNT-5:   mul
// CHECK-NEXT:      yield
// CHECK:         expression
// CHECK-NEXT:      mul
// CHECK-NEXT:      yield
func.func @long_values_are_written_once(%x: f32 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = arith.mulf %x, %x : f32
  %b = arith.mulf %a, %a : f32
  %c = arith.mulf %b, %b : f32
  %d = arith.mulf %c, %c : f32
  %e = arith.mulf %d, %d : f32
  %f = arith.mulf %e, %e : f32
  tile.run "use"(%f) : (f32) -> ()
  return
}
