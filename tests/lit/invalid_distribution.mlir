// RUN: tilecast-opt %s --tile-distribute --verify-diagnostics

// Without a layout, nothing says which thread holds which element.
#domain = #tile.domain<tile = [1, 1], width = 1>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 32>
func.func @no_layout(%x: f32)
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  // expected-error @+1 {{has no layout; run tile-assign-layouts first}}
  %y = tile.broadcast %x : f32 -> tensor<1x1xf32>
  return
}
