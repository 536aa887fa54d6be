// RUN: tilecast-opt %s --tile-pack-conversions | FileCheck %s

// The pass reads neither of these, but every kernel has them.
#domain = #tile.domain<tile = [1, 1], width = 1>
#schedule = #tile.schedule<walk = <reg = [], lane = [], warp = []>, threads = 64>

// Hardware rounds floats to FP8 in pairs, straight into a word.
// CHECK-LABEL: func @a_word_is_narrowed_at_once
// CHECK-NEXT:    tile.call "e4m3_narrow"(%arg0, %arg1, %arg1, %arg0)
// CHECK-NEXT:    return
func.func @a_word_is_narrowed_at_once(%x: f32, %y: f32) -> i32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.convert %x : f32 -> f8E4M3FN
  %b = tile.convert %y : f32 -> f8E4M3FN
  %word = tile.pack %a, %b, %b, %a : f8E4M3FN, f8E4M3FN, f8E4M3FN, f8E4M3FN
  return %word : i32
}

// The primitive always takes a word's worth; what fills the rest is never stored.
// CHECK-LABEL: func @a_short_word_is_filled
// CHECK-NEXT:    %[[ZERO:.*]] = arith.constant 0.000000e+00
// CHECK-NEXT:    tile.call "bf16_narrow"(%arg0, %[[ZERO]])
func.func @a_short_word_is_filled(%x: f32) -> i32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.convert %x : f32 -> bf16
  %word = tile.pack %a : bf16
  return %word : i32
}

// Elements that go back where they were cost nothing.
// CHECK-LABEL: func @repacking_in_place_is_free
// CHECK-NEXT:    return %arg0
func.func @repacking_in_place_is_free(%word: i32) -> i32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.extract %word[0] : f16
  %b = tile.extract %word[1] : f16
  %same = tile.pack %a, %b : f16, f16
  return %same : i32
}

// The high half of one word and the low half of another are bytes 2, 3, 4 and 5: 0x5432.
// CHECK-LABEL: func @moved_elements_are_one_permute
// CHECK-NEXT:    %[[SELECTOR:.*]] = arith.constant 21554
// CHECK-NEXT:    tile.call "permute_bytes"(%arg0, %arg1, %[[SELECTOR]])
// CHECK-NEXT:    return
func.func @moved_elements_are_one_permute(%first: i32, %second: i32) -> i32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.extract %first[1] : f16
  %b = tile.extract %second[0] : f16
  %word = tile.pack %a, %b : f16, f16
  return %word : i32
}

// Widening keeps the order of magnitudes, so pairs are compared first and only the winners widened.
// CHECK-LABEL: func @amax_compares_pairs
// CHECK:         %[[PAIR:.*]] = tile.call "bf16_absmax_pairs"(%arg0, %arg1)
// CHECK-COUNT-2: tile.call "bf16_widen"(%[[PAIR]],
// CHECK-NOT:     _widen
func.func @amax_compares_pairs(%first: i32, %second: i32) -> f32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.extract %first[0] : bf16
  %b = tile.extract %first[1] : bf16
  %c = tile.extract %second[0] : bf16
  %d = tile.extract %second[1] : bf16
  %wa = tile.convert %a : bf16 -> f32
  %wb = tile.convert %b : bf16 -> f32
  %wc = tile.convert %c : bf16 -> f32
  %wd = tile.convert %d : bf16 -> f32
  %amax = tile.absmax %wa, %wb, %wc, %wd
  return %amax : f32
}

// A NaN must win at both steps, or a block of FP4 would not learn of it.
// CHECK-LABEL: func @amax_or_nan_keeps_nan
// CHECK:         tile.call "bf16_absmax_or_nan_pairs"(%arg0, %arg1)
// CHECK:         tile.call "absmax_or_nan"
// CHECK-NOT:     tile.call "absmax"
func.func @amax_or_nan_keeps_nan(%first: i32, %second: i32) -> f32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.extract %first[0] : bf16
  %b = tile.extract %second[0] : bf16
  %wa = tile.convert %a : bf16 -> f32
  %wb = tile.convert %b : bf16 -> f32
  %amax = tile.absmax %wa, %wb {or_nan}
  return %amax : f32
}

// The low halves belong to other blocks, and must not reach this one's amax.
// CHECK-LABEL: func @amax_keeps_to_its_halves
// CHECK:         %[[PAIR:.*]] = tile.call "bf16_absmax_pairs"(%arg0, %arg1)
// CHECK-NOT:     _widen
// CHECK:         tile.call "bf16_widen"(%[[PAIR]], %c1_i32
// CHECK-NOT:     _widen
func.func @amax_keeps_to_its_halves(%first: i32, %second: i32) -> f32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.extract %first[1] : bf16
  %b = tile.extract %second[1] : bf16
  %wa = tile.convert %a : bf16 -> f32
  %wb = tile.convert %b : bf16 -> f32
  %amax = tile.absmax %wa, %wb
  return %amax : f32
}

// Data that waits for a reduction takes half the registers while it is packed.
// CHECK-LABEL: func @widening_waits_for_its_use
// CHECK:         tile.run "warp_max"
// CHECK-NEXT:    tile.call "bf16_widen"
// CHECK-NEXT:    arith.mulf
func.func @widening_waits_for_its_use(%word: i32, %part: f32) -> f32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.extract %word[0] : bf16
  %x = tile.convert %a : bf16 -> f32
  %scale = tile.run "warp_max"(%part) : (f32) -> f32
  %y = arith.mulf %x, %scale : f32
  return %y : f32
}

// CHECK-LABEL: func @e2m1_has_eight_to_a_word
// CHECK-NEXT:    %[[ZERO:.*]] = arith.constant 0.000000e+00
// CHECK-NEXT:    tile.call "e2m1_narrow"(%arg0, %arg1, %[[ZERO]], %[[ZERO]], %[[ZERO]], %[[ZERO]], %[[ZERO]], %[[ZERO]])
func.func @e2m1_has_eight_to_a_word(%x: f32, %y: f32) -> i32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.convert %x : f32 -> f4E2M1FN
  %b = tile.convert %y : f32 -> f4E2M1FN
  %word = tile.pack %a, %b : f4E2M1FN, f4E2M1FN
  return %word : i32
}

// A permute moves only whole bytes. The last element is taken first, and so ends highest.
// CHECK-LABEL: func @moved_nibbles_are_shifted
// CHECK-NOT:     permute_bytes
// CHECK:         %[[THIRD:.*]] = arith.divui %arg1, %c256_i32
// CHECK:         %[[HIGH:.*]] = arith.remui %[[THIRD]], %c16_i32
// CHECK:         %[[SECOND:.*]] = arith.divui %arg0, %c16_i32
// CHECK:         %[[LOW:.*]] = arith.remui %[[SECOND]], %c16_i32
// CHECK:         %[[SHIFTED:.*]] = arith.muli %[[HIGH]], %c16_i32
// CHECK-NEXT:    arith.addi %[[SHIFTED]], %[[LOW]]
func.func @moved_nibbles_are_shifted(%first: i32, %second: i32) -> i32
    attributes {tile.domain = #domain, tile.schedule = #schedule} {
  %a = tile.extract %first[1] : f4E2M1FN
  %b = tile.extract %second[2] : f4E2M1FN
  %word = tile.pack %a, %b : f4E2M1FN, f4E2M1FN
  return %word : i32
}
