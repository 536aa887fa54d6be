// RUN: tilecast-opt %s --tile-lower-to-emitc | FileCheck %s

#domain = #tile.domain<tile = [1, 1], width = 1>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 64>

// An unused parameter would still be copied at every launch. The bounds let the compiler budget
// registers for the real block size.
// CHECK-LABEL: emitc.func @keeps_only_used_parameters
// CHECK-SAME:    (%arg0: ui32 {tile.argument = {{[0-9]+}} : i64})
// CHECK-SAME:    __global__ __launch_bounds__(64)
func.func @keeps_only_used_parameters(%unused: i64 {tile.argument = 0}, %x: i32 {tile.argument = 1})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  tile.run "use"(%x) : (i32) -> ()
  return
}

// Signed overflow is undefined in C, while arith wraps.
// CHECK-LABEL: emitc.func @integers_are_unsigned
// CHECK:         mul {{.*}} : (ui32, ui32) -> ui32
// CHECK:         cast {{.*}} : ui32 to ui64
// CHECK:         cmp lt, {{.*}} : (ui64, ui64) -> i1
func.func @integers_are_unsigned(%x: i32 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %square = arith.muli %x, %x : i32
  %wide = arith.extui %square : i32 to i64
  %less = arith.cmpi ult, %wide, %wide : i64
  return
}

// Every constant keeps its bits and its type. With no header there is no INFINITY, and a minus
// sign must not join the operator before it.
// CHECK-LABEL: emitc.func @constants_are_exact
// CHECK-NEXT:    literal "448.0f"
// CHECK-NEXT:    literal "1e-10f"
// CHECK-NEXT:    literal "(-0.0f)"
// CHECK-NEXT:    literal "from_bits(0x7f800000u)"
// CHECK-NEXT:    literal "from_bits(0x1u)"
// CHECK-NEXT:    literal "0xffffffffu"
// CHECK-NEXT:    literal "2ull"
func.func @constants_are_exact(%unused: i1 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %whole = arith.constant 448.0 : f32
  %small = arith.constant 1.0e-10 : f32
  %negative_zero = arith.constant -0.0 : f32
  %infinity = arith.constant 0x7F800000 : f32
  %subnormal = arith.constant 0x00000001 : f32
  %ones = arith.constant -1 : i32
  %wide = arith.constant 2 : i64
  return
}

// C's `a > b ? a : b` would pass NaN on, and `a * b + c` would round twice.
// CHECK-LABEL: emitc.func @no_operator_means_a_primitive
// CHECK-NEXT:    call_opaque "max_number"
// CHECK-NEXT:    call_opaque "multiply_add"
// CHECK-NEXT:    call_opaque "to_bits"
func.func @no_operator_means_a_primitive(%x: f32 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %larger = arith.maxnumf %x, %x : f32
  %fused = math.fma %x, %x, %x : f32
  %bits = arith.bitcast %x : f32 to i32
  return
}

// The address's type tells the space, and the condition goes into the instruction, not a branch.
// CHECK-LABEL: emitc.func @accesses_name_space_and_size
// CHECK:         call_opaque "read_global_8"({{.*}}) : (ui64, i1) -> !emitc.opaque<"Words">
// CHECK:         call_opaque "read_uncached_2"({{.*}}) : (ui64, i1) -> ui32
// CHECK:         call_opaque "write_shared_8"({{.*}}) : (ui32, i1, ui32, ui32) -> ()
func.func @accesses_name_space_and_size(%in: i64 {tile.argument = 0}, %p: i1 {tile.argument = 1})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %pair:2 = tile.read 8 at %in[%in] if %p : i64 -> i32, i32
  %s = tile.read 2 at %in[%in] if %p {uncached} : i64 -> i32
  tile.write 8 at %s[%s] if %p, %pair#0, %pair#1 : i32
  return
}

// A C loop carries nothing, so the total is a variable. Unrolling would only slow the compiler.
// CHECK-LABEL: emitc.func @carried_values_become_variables
// CHECK-NEXT:    %[[TOTAL:.*]] = "emitc.variable"
// CHECK-NEXT:    assign %{{.*}} to %[[TOTAL]]
// CHECK-NEXT:    verbatim "#pragma unroll 1"
// CHECK-NEXT:    for
// CHECK-NEXT:      load %[[TOTAL]]
// CHECK-NEXT:      %[[NEXT:.*]] = add
// CHECK-NEXT:      assign %[[NEXT]] : f32 to %[[TOTAL]]
// CHECK-NEXT:    }
// CHECK-NEXT:    load %[[TOTAL]]
func.func @carried_values_become_variables(%n: i32 {tile.argument = 0}, %x: f32 {tile.argument = 1})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %sum = scf.for unsigned %i = %n to %n step %n iter_args(%total = %x) -> f32 : i32 {
    %next = arith.addf %total, %x : f32
    scf.yield %next : f32
  }
  return
}

// One comment heads each step of the program, so that the source can be read beside it.
// CHECK-LABEL: emitc.func @steps_get_comments
// CHECK-NEXT:    verbatim "// first"
// CHECK-NEXT:    add
// CHECK-NEXT:    sub
// CHECK-NEXT:    verbatim "// second"
func.func @steps_get_comments(%x: f32 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = arith.addf %x, %x : f32 loc("first")
  %b = arith.subf %x, %x : f32 loc("first")
  %c = arith.mulf %x, %x : f32 loc("second")
  return
}

// The approximate instructions are used only where the program allows them.
// CHECK-LABEL: emitc.func @rough_arithmetic_needs_its_flag
// CHECK-NEXT:    call_opaque "binary_exponential_roughly"
// CHECK-NEXT:    call_opaque "divide_roughly"
// CHECK-NEXT:    = div
func.func @rough_arithmetic_needs_its_flag(%x: f32 {tile.argument = 0})
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %power = math.exp2 %x fastmath<afn> : f32
  %rough = arith.divf %x, %x fastmath<afn> : f32
  %exact = arith.divf %x, %x : f32
  return
}

// A call would put the caller's sums in local memory.
// CHECK-LABEL: emitc.func @an_epilogue_is_inlined
// CHECK-SAME:    specifiers = ["static __device__ __forceinline__"]
func.func @an_epilogue_is_inlined(%x: i32 {tile.argument = 0})
    attributes {tile.epilogue, tile.domain = #domain, tile.schedule = #schedule} {
  tile.run "use"(%x) : (i32) -> ()
  return
}
