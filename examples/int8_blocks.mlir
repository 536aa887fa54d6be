// Symmetric INT8 with an FP16 scale for each 32 elements of a row: x is about code * scale.
!wide = tensor<1x128xf32>
!each = tensor<1x4xf32>
!input = !tile.view<bf16>
!codes = !tile.view<i8>
!scales = !tile.view<f16, per = [1, 32]>

func.func @int8_blocks(%input: !input, %codes: !codes, %scales: !scales)
    attributes {tile.domain = #tile.domain<tile = [1, 128]>} {
  %raw = tile.load %input : !input -> tensor<1x128xbf16>
  %x = tile.convert %raw : tensor<1x128xbf16> -> !wide
  %amax = tile.reduce absmax %x over [1, 32] : !wide -> !each

  %largest = arith.constant dense<127.0> : !each
  %scale = arith.divf %amax, %largest : !each
  %half = tile.convert %scale : !each -> tensor<1x4xf16>
  tile.store %half, %scales : tensor<1x4xf16> -> !scales

  // A block of zeros gives 0 times infinity, and NaN converts to the code 0.
  %one = arith.constant dense<1.0> : !each
  %inverse = arith.divf %one, %scale : !each
  %factor = tile.broadcast %inverse : !each -> !wide
  %scaled = arith.mulf %x, %factor : !wide
  %rounded = tile.convert %scaled : !wide -> tensor<1x128xi8>
  tile.store %rounded, %codes : tensor<1x128xi8> -> !codes
  return
}
