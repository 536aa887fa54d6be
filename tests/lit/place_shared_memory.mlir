// RUN: tilecast-opt %s --tile-place-shared-memory --verify-diagnostics --split-input-file \
// RUN:   | FileCheck %s

// The pass reads neither of these, but every kernel has them.
#domain = #tile.domain<tile = [1, 1], width = 1>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 64>

// A thread reads what others wrote. One barrier covers any number of writes and reads.
// CHECK-LABEL: func @one_barrier_between_writes_and_reads
// CHECK:         tile.write
// CHECK-NEXT:    tile.write
// CHECK-NEXT:    tile.run "barrier"
// CHECK-NEXT:    tile.read
// CHECK-NEXT:    tile.read
func.func @one_barrier_between_writes_and_reads(%i: i32, %j: i32, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %buffer = tile.shared 8
  tile.write 4 at %buffer[%i] if %p, %i : i32
  tile.write 4 at %buffer[%j] if %p, %j : i32
  %a = tile.read 4 at %buffer[%j] if %p : i32 -> i32
  %b = tile.read 4 at %buffer[%i] if %p : i32 -> i32
  return
}

// The second buffer starts at 16, where the widest access is aligned, and never meets the first.
// CHECK-LABEL: func @buffers_lie_apart
// CHECK-SAME:    tile.shared_bytes = 48
// CHECK:         tile.write 4 at %c0_i32[
// CHECK-NEXT:    tile.read 4 at %c16_i32[
func.func @buffers_lie_apart(%i: i32, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %first = tile.shared 4
  %second = tile.shared 32
  tile.write 4 at %first[%i] if %p, %i : i32
  %a = tile.read 4 at %second[%i] if %p : i32 -> i32
  return
}

// A fast warp's next write would overtake a slow warp's read.
// CHECK-LABEL: func @a_loop_needs_two_barriers
// CHECK:         scf.for
// CHECK-NEXT:      tile.run "barrier"
// CHECK-NEXT:      tile.write
// CHECK-NEXT:      tile.run "barrier"
// CHECK-NEXT:      tile.read
// CHECK-NEXT:    }
func.func @a_loop_needs_two_barriers(%i: i32, %n: i32, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %buffer = tile.shared 8
  scf.for %k = %i to %n step %n : i32 {
    tile.write 4 at %buffer[%i] if %p, %k : i32
    %a = tile.read 4 at %buffer[%i] if %p : i32 -> i32
  }
  return
}

// The loop may run no times, so the barrier in it does not protect the read.
// CHECK-LABEL: func @a_skipped_loop_has_no_barrier
// CHECK:         scf.for
// CHECK:         }
// CHECK-NEXT:    tile.run "barrier"
// CHECK-NEXT:    tile.read
func.func @a_skipped_loop_has_no_barrier(%i: i32, %n: i32, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %buffer = tile.shared 8
  tile.write 4 at %buffer[%i] if %p, %i : i32
  scf.for %k = %i to %n step %n : i32 {
    tile.run "barrier"() : () -> ()
  }
  %a = tile.read 4 at %buffer[%i] if %p : i32 -> i32
  return
}

// A grouped kernel's body is a condition in a loop, and meets its own reads in the next round.
// CHECK-LABEL: func @a_condition_in_a_loop_needs_two_barriers
// CHECK:         scf.if
// CHECK-NEXT:      tile.run "barrier"
// CHECK-NEXT:      tile.write
// CHECK-NEXT:      tile.run "barrier"
// CHECK-NEXT:      tile.read
func.func @a_condition_in_a_loop_needs_two_barriers(%i: i32, %n: i32, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %buffer = tile.shared 8
  scf.for %k = %i to %n step %n : i32 {
    scf.if %p {
      tile.write 4 at %buffer[%i] if %p, %k : i32
      %a = tile.read 4 at %buffer[%i] if %p : i32 -> i32
    }
  }
  return
}

// The loaders never come here, so a barrier for the whole block would hang.
// CHECK-LABEL: func @an_epilogue_waits_only_for_its_team
// CHECK:         tile.write
// CHECK:         tile.run "named_barrier"(%c1_i32, %c64_i32)
// CHECK-NEXT:    tile.read
func.func @an_epilogue_waits_only_for_its_team(%i: i32, %p: i1)
    attributes {tile.epilogue, tile.domain = #domain, tile.schedule = #schedule} {
  %buffer = tile.shared 8
  tile.write 4 at %buffer[%i] if %p, %i : i32
  %a = tile.read 4 at %buffer[%i] if %p : i32 -> i32
  return
}

// 99 KiB is what a block can have on sm_89 and sm_120.
// CHECK-LABEL: func @at_the_limit
// CHECK-SAME:    tile.shared_bytes = 101376
func.func @at_the_limit()
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %buffer = tile.shared 101376
  return
}

// -----

// expected-error @+1 {{needs 101392 bytes of shared memory, over the limit of 101376}}
func.func @over_the_limit() attributes {
    tile.domain = #tile.domain<tile = [1, 1], width = 1>,
    tile.schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 64>} {
  %buffer = tile.shared 101377
  return
}
