// Each rule of the operations.
// RUN: tilecast-opt %s --split-input-file --verify-diagnostics

func.func @load_outside_a_kernel(%v: !tile.view<f32>) {
  // expected-error @+1 {{must be in the body of a function with a tile.domain}}
  %x = tile.load %v : !tile.view<f32> -> tensor<2x64xf32>
  return
}

// -----

// Without a schedule the strip has no width.
func.func @sweep_without_schedule(%v: !tile.view<f32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  tile.sweep {
    // expected-error @+1 {{must be in the body of a function with a tile.domain}}
    %x = tile.load %v : !tile.view<f32> -> tensor<2x64xf32>
    tile.yield
  }
  return
}

// -----

func.func @load_converts(%v: !tile.view<bf16>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{has elements of 'f32', but the view holds 'bf16'}}
  %x = tile.load %v : !tile.view<bf16> -> tensor<2x64xf32>
  return
}

// -----

func.func @blocks_straddle_tiles(%v: !tile.view<f32, per = [1, 48]>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{has blocks of 48, which straddle tiles of 64}}
  %x = tile.load %v : !tile.view<f32, per = [1, 48]> -> tensor<2x1xf32>
  return
}

// -----

func.func @store_of_wrong_shape(%x: tensor<2x64xf32>, %v: !tile.view<f32, per = [1, 32]>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs the shape 2x2}}
  tile.store %x, %v : tensor<2x64xf32> -> !tile.view<f32, per = [1, 32]>
  return
}

// -----

func.func @raise_of_many(%x: tensor<2x64xf32>, %v: !tile.view<f32, per = [1, 0]>) {
  // expected-error @+1 {{needs a view of one f32}}
  tile.raise %x, %v : tensor<2x64xf32> -> !tile.view<f32, per = [1, 0]>
  return
}

// -----

func.func @flag_of_wrong_type(%v: !tile.view<i32, per = [0, 0]>) {
  // expected-error @+1 {{needs a view of one f32}}
  tile.exit_if %v : !tile.view<i32, per = [0, 0]>
  return
}

// -----

func.func @block_of_one_extent(%x: tensor<2x64xf32>) {
  // expected-error @+1 {{needs a block of two extents}}
  %y = tile.reduce add %x over [32] : tensor<2x64xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @block_does_not_divide(%x: tensor<2x64xf32>) {
  // expected-error @+1 {{has a block that does not divide its input}}
  %y = tile.reduce add %x over [1, 48] : tensor<2x64xf32> -> tensor<2x1xf32>
  return
}

// -----

func.func @empty_block(%x: tensor<2x64xf32>) {
  // expected-error @+1 {{has a block that does not divide its input}}
  %y = tile.reduce add %x over [0, 32] : tensor<2x64xf32> -> tensor<2x2xf32>
  return
}

// -----

func.func @reduce_to_wrong_shape(%x: tensor<2x64xf32>) {
  // expected-error @+1 {{needs the result shape 2x2}}
  %y = tile.reduce add %x over [1, 32] : tensor<2x64xf32> -> tensor<2x1xf32>
  return
}

// -----

func.func @reduce_of_narrow_elements(%x: tensor<2x64xbf16>) {
  // expected-error @+1 {{must be static 2-D tensor of f32}}
  %y = tile.reduce add %x over [1, 32] : tensor<2x64xbf16> -> tensor<2x2xf32>
  return
}

// -----

func.func @tile_of_one_axis(%x: f32) {
  // expected-error @+1 {{must be static 2-D tensor}}
  %y = tile.broadcast %x : f32 -> tensor<64xf32>
  return
}

// -----

func.func @broadcast_converts(%x: i32) {
  // expected-error @+1 {{cannot change the element type}}
  %y = tile.broadcast %x : i32 -> tensor<2x64xf32>
  return
}

// -----

func.func @broadcast_does_not_divide(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{has an input whose shape does not divide the result's}}
  %y = tile.broadcast %x : tensor<2x3xf32> -> tensor<2x64xf32>
  return
}

// -----

func.func @convert_reshapes(%x: tensor<2x64xf32>) {
  // expected-error @+1 {{cannot change the shape}}
  %y = tile.convert %x : tensor<2x64xf32> -> tensor<1x128xbf16>
  return
}

// -----

func.func @convert_between_narrow_formats(%x: bf16) {
  // expected-error @+1 {{converts only between f32 and a narrow format}}
  %y = tile.convert %x : bf16 -> f8E5M2
  return
}

// -----

func.func @yield_outside_a_sweep() {
  // expected-error @+1 {{expects parent op 'tile.sweep'}}
  tile.yield
}

// -----

func.func @hadamard_of_eight_rows(%x: tensor<8x64xf32>, %signs: i32) attributes {
    tile.domain = #tile.domain<tile = [8, 64], width = 64>} {
  // expected-error @+1 {{needs rows in sixteens}}
  %y = tile.hadamard %x, %signs : tensor<8x64xf32>
  return
}

// -----

func.func @hadamard_of_blocks(%x: tensor<16x2xf32>, %signs: i32) attributes {
    tile.domain = #tile.domain<tile = [16, 64], width = 64>} {
  // expected-error @+1 {{needs the shape of the tile}}
  %y = tile.hadamard %x, %signs : tensor<16x2xf32>
  return
}

// -----

func.func @index_of_floats() attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{gives i32}}
  %y = tile.index rows : tensor<2x64xf32>
  return
}

// -----

func.func @index_of_blocks() attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs the shape of the tile}}
  %y = tile.index columns : tensor<2x1xi32>
  return
}

// -----

func.func @random_blocks() attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs the shape of the tile}}
  %y = tile.random columns -> tensor<2x2xf32>
  return
}

// -----

func.func @load_of_a_random_state(%v: !tile.view<i64>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{accesses i64 as i32}}
  %x = tile.load %v : !tile.view<i64> -> tensor<2x64xi64>
  return
}

// -----

func.func @column_of_a_matrix(%v: !tile.view<f32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs per = [1, 0]}}
  %x = tile.load_column %v[1] : !tile.view<f32> -> tensor<2x64xf32>
  return
}

// -----

func.func @gather_of_blocks(%v: !tile.view<f32, per = [2, 1]>, %n: i32) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  %rows = tile.broadcast %n : i32 -> tensor<2x1xi32>
  // expected-error @+1 {{needs a view of single rows}}
  %x = tile.gather %v[%rows below %n] : !tile.view<f32, per = [2, 1]>, tensor<2x1xi32> -> tensor<1x64xf32>
  return
}

// -----

func.func @gather_of_elements(%v: !tile.view<f32>, %n: i32) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  %rows = tile.index rows : tensor<2x64xi32>
  // expected-error @+1 {{needs an i32 for each row of the tile}}
  %x = tile.gather %v[%rows below %n] : !tile.view<f32>, tensor<2x64xi32> -> tensor<2x64xf32>
  return
}

// -----

func.func @assert_of_a_number(%x: i32) {
  // expected-error @+1 {{needs an i1}}
  tile.assert @x_is_set %x : i32
  return
}

// -----

func.func @assert_with_a_quote(%x: i1) {
  // expected-error @+1 {{needs a name of letters}}
  tile.assert @"a \"quote\"" %x : i1
  return
}
