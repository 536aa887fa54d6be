// The rules of the operations that index, swap, total, or stand for a built-in program.
// RUN: tilecast-opt %s --split-input-file --verify-diagnostics

func.func @scatter_by_floats(%x: tensor<2x64xf32>, %r: tensor<2x1xf32>, %n: i32, %v: !tile.view<f32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs an i32 for each row of the tile}}
  tile.scatter %x, %v[%r below %n] : tensor<2x64xf32>, tensor<2x1xf32> -> !tile.view<f32>
  return
}

// -----

func.func @scatter_to_blocks_of_rows(%x: tensor<1x64xf32>, %r: tensor<2x1xi32>, %n: i32,
    %v: !tile.view<f32, per = [2, 1]>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs a view of single rows}}
  tile.scatter %x, %v[%r below %n] : tensor<1x64xf32>, tensor<2x1xi32> -> !tile.view<f32, per = [2, 1]>
  return
}

// -----

func.func @pick_half_a_byte(%c: tensor<2x1xi32>, %v: !tile.view<i4>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs a view with 8 to 32 bits for each element}}
  %x = tile.pick %v[%c] : !tile.view<i4>, tensor<2x1xi32> -> tensor<2x1xi4>
  return
}

// -----

func.func @pick_converts(%c: tensor<2x1xi32>, %v: !tile.view<bf16>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{gives one of the view's elements for each row}}
  %x = tile.pick %v[%c] : !tile.view<bf16>, tensor<2x1xi32> -> tensor<2x1xf32>
  return
}

// -----

func.func @total_for_each_row(%x: tensor<2x64xf32>, %v: !tile.view<f32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{with only `per`, of [0, 1] or [0, 0]}}
  tile.total %x, %v : tensor<2x64xf32> -> !tile.view<f32>
  return
}

// -----

func.func @total_in_a_short_tile(%x: tensor<2x64xf32>, %v: !tile.view<f32, per = [0, 1]>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{rows are a multiple of 64}}
  tile.total %x, %v : tensor<2x64xf32> -> !tile.view<f32, per = [0, 1]>
  return
}

// -----

func.func @exit_for_each_element(%m: tensor<2x64xi1>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs an i1 for each row of the tile}}
  tile.exit_unless %m : tensor<2x64xi1>
  return
}

// -----

func.func @lookup_by_floats(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs an i32 for each element of its result}}
  %y = tile.lookup %x in [1.0] : tensor<2x64xf32> -> tensor<2x64xf32>
  return
}

// -----

func.func @lookup_in_nothing(%x: tensor<2x64xi32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs a table of 1 to 32 entries}}
  %y = tile.lookup %x in [] : tensor<2x64xi32> -> tensor<2x64xf32>
  return
}

// -----

func.func @swap_out_of_the_tile(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{twice which divides the tile's columns}}
  %y = tile.swap %x by 64 : tensor<2x64xf32>
  return
}

// -----

func.func @swap_codes(%x: tensor<2x64xbf16>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{swaps only f32 and i32}}
  %y = tile.swap %x by 1 : tensor<2x64xbf16>
  return
}

// -----

func.func @argmax_down_columns(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{takes argmax of a whole tile, along its rows}}
  %y = tile.reduce argmax %x over [2, 1] : tensor<2x64xf32> -> tensor<1x64xi32>
  return
}

// -----

func.func @maximum_as_an_integer(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{gives f32}}
  %y = tile.reduce max %x over [1, 64] : tensor<2x64xf32> -> tensor<2x1xi32>
  return
}

// -----

func.func @unknown_recipe(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{knows no recipe called nf4}}
  %q, %s = tile.quantize @nf4 %x : tensor<2x64xf32> -> tensor<2x64xi4>, tensor<2x1xf32>
  return
}

// -----

func.func @scales_of_other_blocks(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{gives one f8E8M0FNU for each block of 1x32}}
  %q, %s = tile.quantize @mxfp4 %x : tensor<2x64xf32> -> tensor<2x64xf4E2M1FN>, tensor<2x4xf8E8M0FNU>
  return
}

// -----

func.func @int4_with_zero_points(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{gives no zero points, so its codes are i4}}
  %q, %s = tile.quantize @int4 %x : tensor<2x64xf32> -> tensor<2x64xui4>, tensor<2x2xf16>
  return
}

// -----

func.func @nvfp4_without_amax(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs the tensor's amax}}
  %q, %s = tile.quantize @nvfp4 %x : tensor<2x64xf32> -> tensor<2x64xf4E2M1FN>, tensor<2x4xf8E4M3FN>
  return
}

// -----

func.func @unknown_activation(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{knows no activation called mish}}
  %y = tile.activate @mish %x [1.0, 7.0] : tensor<2x64xf32>
  return
}

// -----

func.func @gate_without_up(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{this activation is always gated}}
  %y = tile.activate @swiglu_step %x [1.0, 7.0] : tensor<2x64xf32>
  return
}

// -----

func.func @gradient_of_no_up(%x: tensor<2x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [2, 64], width = 64>} {
  // expected-error @+1 {{needs `times`, as it has `of_up`}}
  %y = tile.backward @silu %x [1.0, 7.0] from %x of_up : tensor<2x64xf32>
  return
}

// -----

func.func @columns_of_4_bit_codes(%x: tensor<32x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [32, 64], width = 64>} {
  // expected-error @+1 {{is columnwise only for FP8 in blocks of a fixed size}}
  %q, %s = tile.quantize @mxfp4 %x columnwise : tensor<32x64xf32> -> tensor<32x64xf4E2M1FN>, tensor<1x64xf8E8M0FNU>
  return
}

// -----

func.func @columnwise_with_rowwise_scales(%x: tensor<32x64xf32>) attributes {
    tile.domain = #tile.domain<tile = [32, 64], width = 64>} {
  // expected-error @+1 {{gives one f8E8M0FNU for each block of 32x1}}
  %q, %s = tile.quantize @mxfp8 %x columnwise : tensor<32x64xf32> -> tensor<32x64xf8E4M3FN>, tensor<32x2xf8E8M0FNU>
  return
}
