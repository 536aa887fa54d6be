// RUN: tilecast-opt %s --tile-place-launch-waits | FileCheck %s

// The pass reads neither of these, but every kernel has them.
#domain = #tile.domain<tile = [1, 1], width = 1>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 64>

// Index arithmetic overlaps the previous kernel. The next may start only after the wait, which is
// what makes its settled views safe to read.
// CHECK-LABEL: func @waits_just_before_device_memory
// CHECK-NEXT:    arith.muli
// CHECK-NEXT:    tile.run "wait_for_previous_kernel"
// CHECK-NEXT:    tile.run "allow_next_kernel"
// CHECK-NEXT:    tile.read 4 at %arg0[%0] if %arg2 : i64
// CHECK-NOT:     tile.run
func.func @waits_just_before_device_memory(%in: i64, %i: i64, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %offset = arith.muli %i, %i : i64
  %x = tile.read 4 at %in[%offset] if %p : i64 -> i32
  tile.write 4 at %in[%offset] if %p, %x : i64
  return
}

// A settled view is read early, past L1, which may hold its older contents. Shared memory is the
// block's own. A write must wait, since the previous kernel may still use that memory.
// CHECK-LABEL: func @settled_reads_come_before_the_wait
// CHECK-NEXT:    tile.run "allow_next_kernel"
// CHECK-NEXT:    tile.read {{.*}} {uncached}
// CHECK-NEXT:    tile.write {{.*}} : i32
// CHECK-NEXT:    tile.run "wait_for_previous_kernel"
// CHECK-NEXT:    tile.write {{.*}} : i64
// CHECK-NEXT:    tile.read 4 at %arg0[%arg1] if %arg3 : i64
func.func @settled_reads_come_before_the_wait(%in: i64 {tile.settled}, %i: i64, %s: i32, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %x = tile.read 4 at %in[%i] if %p : i64 -> i32
  tile.write 4 at %s[%s] if %p, %x : i32
  tile.write 4 at %i[%i] if %p, %x : i64
  %y = tile.read 4 at %in[%i] if %p : i64 -> i32
  return
}

// The previous kernel clears the amax.
// CHECK-LABEL: func @an_atomic_waits
// CHECK:         tile.run "wait_for_previous_kernel"
// CHECK:         tile.run "atomic_raise"
func.func @an_atomic_waits(%amax: i64, %x: f32, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  tile.run "atomic_raise"(%amax, %x, %p) : (i64, f32, i1) -> ()
  return
}

// A thread may run the loop no times, and must wait all the same.
// CHECK-LABEL: func @the_wait_stays_outside_loops
// CHECK-NEXT:    tile.run "wait_for_previous_kernel"
// CHECK:         scf.for
// CHECK-NOT:     tile.run
func.func @the_wait_stays_outside_loops(%out: i64, %n: i64, %x: i32, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  scf.for %i = %out to %n step %n : i64 {
    tile.write 4 at %out[%i] if %p, %x : i64
  }
  return
}

// The next kernel waits only for this one, so this one must not end before its own predecessor.
// CHECK-LABEL: func @an_early_exit_waits
// CHECK:         tile.run "wait_for_previous_kernel"
// CHECK:         tile.return_if
func.func @an_early_exit_waits(%p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  tile.return_if %p
  return
}

// For the same reason.
// CHECK-LABEL: func @an_idle_kernel_waits
// CHECK-NEXT:    tile.run "wait_for_previous_kernel"
func.func @an_idle_kernel_waits()
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  return
}

// The main loop that calls it has waited already.
// CHECK-LABEL: func @an_epilogue_does_not_wait
// CHECK-NEXT:    tile.write
// CHECK-NEXT:    return
func.func @an_epilogue_does_not_wait(%out: i64, %x: i32, %p: i1)
    attributes {tile.epilogue, tile.domain = #domain, tile.schedule = #schedule} {
  tile.write 4 at %out[%out] if %p, %x : i64
  return
}

// Nothing waits for the previous kernel but the end of the last block, which keeps the order of ends.
// CHECK-LABEL: func @independent_kernels_wait_last
// CHECK-NEXT:    tile.run "allow_next_kernel"
// CHECK-NEXT:    tile.read {{.*}} {uncached}
// CHECK-NEXT:    tile.write
// CHECK:         scf.if
// CHECK-NEXT:      tile.run "wait_for_previous_kernel"
func.func @independent_kernels_wait_last(%in: i64, %i: i64, %p: i1)
    attributes {tile.domain = #domain, tile.schedule = #schedule, tile.independent} {
  %x = tile.read 4 at %in[%i] if %p : i64 -> i32
  tile.write 4 at %i[%i] if %p, %x : i64
  return
}
