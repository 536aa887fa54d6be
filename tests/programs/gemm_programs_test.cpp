// Users' epilogues and decoders. All the arithmetic is on small whole numbers, and so is exact.
#include <gmock/gmock.h>

#include <functional>

#include "tests/programs/gemm_programs.h"

namespace tilecast::test::slots {
namespace {

using testing::HasSubstr;

struct Kernel {
  tilecast_main_loop loop;
  tilecast_orientation orientation;
};
constexpr std::array<Kernel, 4> kernels{{
    {TILECAST_MAIN_LOOP_HOPPER, TILECAST_ORIENTATION_TOKENS_ON_M},
    {TILECAST_MAIN_LOOP_HOPPER, TILECAST_ORIENTATION_CHANNELS_ON_M},
    {TILECAST_MAIN_LOOP_PORTABLE, TILECAST_ORIENTATION_TOKENS_ON_M},
    {TILECAST_MAIN_LOOP_PORTABLE, TILECAST_ORIENTATION_CHANNELS_ON_M},
}};

void choose(Gemm& gemm, Kernel kernel) {
  gemm.config.set_int(TILECAST_CONFIG_MAIN_LOOP, kernel.loop)
      .set_int(TILECAST_CONFIG_ORIENTATION, kernel.orientation);
}

/// The first schedule whose spec has all of `words`.
void choose(Gemm& gemm, const std::vector<std::string>& words) {
  for (const int64_t number :
       gemm_schedules(gemm.activations, gemm.weights, gemm.output, nullptr, gemm.config)) {
    gemm.config.set_int(TILECAST_CONFIG_GEMM_SCHEDULE, number);
    const std::string spec =
        gemm_spec(gemm.activations, gemm.weights, gemm.output, nullptr, gemm.config);
    const auto has = [&](const std::string& word) { return spec.find(word + " ") != spec.npos; };
    if (std::ranges::all_of(words, has)) return;
  }
  FAIL() << "no schedule has " << testing::PrintToString(words);
}

/// Rotates within runs of twice `distance`, by the gathered rows of two tables that wrap there.
std::string rotary_text(int64_t distance) {
  return epilogue_text(
      "%table.0: !table {tile.first_column = 0}, %table.1: !table {tile.first_column = 128}, "
      "%positions: !tile.view<i32, per = [1, 0]>, %count: i32",
      fmt::format(R"(
%rows = tile.load %positions : !tile.view<i32, per = [1, 0]> -> !ri32
%cos = tile.gather %table.0[%rows below %count] : !table, !ri32 -> !x
%sin = tile.gather %table.1[%rows below %count] : !table, !ri32 -> !x
%other = tile.swap %x by {} : !x
%turned = arith.mulf %other, %sin : !x
%y = math.fma %x, %cos, %turned : !x)",
                  distance),
      2 * distance, fmt::format("!table = !tile.view<f32, wrap = {}>\n", distance));
}

void check_rotary(Gemm& gemm, int64_t distance, const std::function<void()>& choose_kernel) {
  const Matrix table = drawn(fp32, 9, 256, 2);
  Matrix positions = Matrix::zeros(TILECAST_DTYPE_INT32, gemm.rows, 1);
  // The last is outside the table, and gives zeros.
  for (int64_t i = 0; i < gemm.rows; ++i) positions.codes[i] = (i * 7 + 3) % 10;
  gemm.add_bias();
  check(gemm.set_epilogue(rotary_text(distance), {gemm.input(table), gemm.input(positions)}, {9}));
  choose_kernel();
  gemm.expect([&](int64_t i, int64_t j) {
    const int64_t row = positions.codes[i];
    return row == 9 ? 0
                    : gemm.sum(i, j) * table.value(row, j % distance) +
                          gemm.sum(i, j ^ distance) * table.value(row, 128 + j % distance);
  });
}

TEST(GemmEpilogue, RotatesPairsAndHalvesInEveryLoopAndOrientation) {
  for (const Kernel kernel : kernels) {
    if (kernel.loop == TILECAST_MAIN_LOOP_HOPPER && !has_hopper_loop()) continue;
    for (const int64_t distance : {1, 64}) {
      SCOPED_TRACE(fmt::format("{} {} by {}", int{kernel.loop}, int{kernel.orientation}, distance));
      Gemm gemm(21, distance == 1 ? 80 : 384, 48);
      check_rotary(gemm, distance, [&] { choose(gemm, kernel); });
    }
  }
}

TEST(GemmEpilogue, GoesWithWeightsThatAreRepacked) {
  Gemm gemm(21, 384, 160);
  gemm.encode({"i4", TILECAST_DTYPE_INT4, "bf16", bf16, 128}, std::multiplies());
  gemm.weights.set_attribute(TILECAST_TENSOR_RECIPE, TILECAST_RECIPE_INT4);
  check_rotary(gemm, 64, [] {});

  check(gemm.set_decoder(nf4_like()));
  gemm.weights.set_attribute(TILECAST_TENSOR_WEIGHT_ORDER, TILECAST_ORDER_FOR_16_BITS);
  EXPECT_TRUE(refused(gemm.run(), {"weights is repacked", "decoder"}));
}

TEST(GemmEpilogue, StagesAStepThatIsWiderThanABox) {
  for (const tilecast_dtype dtype : {bf16, fp32}) {
    Gemm gemm(150, 384, 32, dtype);
    check_rotary(gemm, 64, [&] {
      choose(gemm, {"m-side=tokens", dtype == bf16 ? "tokens=128" : "tokens=64", "channels=256"});
    });
  }
}

TEST(GemmEpilogue, TakesOperandsOfEveryShapeAndWritesExtraOutputs) {
  const std::string text = epilogue_text(
      "%each: !data, %by_row: !rows, %by_column: !columns, %peaks: !blocks, %factor: f32", R"(
%e = tile.load %each : !data -> !x
%r = tile.load %by_row : !rows -> !r
%rs = tile.broadcast %r : !r -> !x
%c = tile.load %by_column : !columns -> tensor<1x64xf32>
%cs = tile.broadcast %c : tensor<1x64xf32> -> !x
%f = tile.broadcast %factor : f32 -> !x
%a = math.fma %x, %rs, %cs : !x
%y = math.fma %e, %f, %a : !x
%peak = tile.reduce max %y over [1, 32] : !x -> !b
tile.store %peak, %peaks : !b -> !blocks
tile.store %x, %each : !x -> !data)",
      32);
  for (int64_t odd = 0; const Kernel kernel : kernels) {
    if (kernel.loop == TILECAST_MAIN_LOOP_HOPPER && !has_hopper_loop()) continue;
    Gemm gemm(13, 80, 32);
    choose(gemm, kernel);
    const Matrix each = drawn(fp32, 13, 80, 3);
    const Matrix by_row = drawn(fp32, 13, 1, 3);
    const Matrix by_column = drawn(fp32, 1, 80, 3);
    const DeviceMatrix updated = DeviceMatrix::output(each, {.offset = ++odd % 2, .gap = odd % 2});
    const DeviceMatrix peaks = DeviceMatrix::output(fp32, 13, 3);
    check(gemm.set_epilogue(
        text, {updated.buffer(), gemm.input(by_row), gemm.input(by_column), peaks.buffer()}, {-2}));
    const auto y = [&](int64_t i, int64_t j) {
      return gemm.sum(i, j) * by_row.value(i, 0) + by_column.value(0, j) - 2 * each.value(i, j);
    };
    gemm.expect(y);
    EXPECT_TRUE(updated.holds(matrix_of(13, 80, [&](auto i, auto j) { return gemm.sum(i, j); })));
    EXPECT_TRUE(peaks.holds(matrix_of(13, 3, [&](int64_t i, int64_t block) {
      float peak = -infinite;
      for (int64_t j = 32 * block; j < std::min<int64_t>(32 * block + 32, 80); ++j) {
        peak = std::max(peak, y(i, j));
      }
      return peak;
    })));
  }
}

TEST(GemmEpilogue, IsGatedWithTwoAccumulatorsAndHasARowForEachExpert) {
  const std::string text = epilogue_text("%up: !data {tile.accumulator}, %shift: !columns", R"(
%u = tile.load %up : !data -> !x
%s = tile.load %shift : !columns -> tensor<1x2xf32>
%ss = tile.broadcast %s : tensor<1x2xf32> -> !x
%g = arith.addf %x, %ss : !x
%y = arith.mulf %g, %u : !x)");
  const std::vector<int32_t> batch_rows{8, 0, 11};
  for (const int64_t shifts : {3, 1}) {
    Gemm gemm(19, 288, 32, fp32, 48);
    gemm.weights.set_slot(TILECAST_SLOT_DATA, gemm.memory[1].buffer({3, 96, 32}));
    gemm.config.set_int(TILECAST_CONFIG_GATE_LAYOUT, TILECAST_GATE_HALVES_GATE_FIRST);
    const Matrix shift = drawn(fp32, shifts, 48, 9);
    check(gemm.set_epilogue(text, {gemm.input(shift)}));
    gemm.batch_rows = batch_rows.data();
    gemm.expect([&](int64_t i, int64_t j) {
      const int64_t expert = i < 8 ? 0 : 2;
      return (gemm.sum(i, expert * 96 + j) + shift.value(expert % shifts, j)) *
             gemm.sum(i, expert * 96 + 48 + j);
    });
  }
}

std::string refusal_of(const std::string& text) {
  tilecast_program program = nullptr;
  EXPECT_EQ(tilecast_program_create(text.data(), text.size(), &program),
            TILECAST_ERROR_INVALID_ARGUMENT);
  return tilecast_last_error();
}

TEST(GemmEpilogue, WhatATileCannotSeeIsRefusedWithItsLine) {
  const std::string same = "\n%y = arith.negf %x : !x";
  EXPECT_THAT(refusal_of(epilogue_text("%sums: !rows", R"(
%s = tile.reduce add %x over [1, 2] : !x -> !r
tile.store %s, %sums : !r -> !rows)" + same)),
              HasSubstr("line 17, column 6: an epilogue sees one tile of the output"));
  EXPECT_THAT(refusal_of(epilogue_text("%f: f32", "%y = tile.swap %x by 128 : !x", 256)),
              HasSubstr("blocks of up to 128 columns"));
  EXPECT_THAT(refusal_of(epilogue_text("%f: f32", R"(
%s = tile.reduce add %x over [2, 1] : !x -> tensor<1x2xf32>
%y = tile.broadcast %s : tensor<1x2xf32> -> !x)")),
              HasSubstr("cannot reduce across rows"));
  EXPECT_THAT(refusal_of(epilogue_text("%t: !tile.view<f32, transposed = true>", same)),
              HasSubstr("cannot be transposed"));
  std::string many = "%a: f32";
  for (int i = 0; i < 11; ++i) many += fmt::format(", %a{}: f32", i);
  EXPECT_THAT(refusal_of(epilogue_text(many, same)), HasSubstr("12 operands"));
  EXPECT_THAT(refusal_of(edited(epilogue_text("%f: f32", same), " {tile.result}", "")),
              HasSubstr("needs one tile.result"));
}

TEST(GemmEpilogue, WrongCallsAreRefusedAndWriteNothing) {
  const std::string text = epilogue_text("%each: !data", R"(
%e = tile.load %each : !data -> !x
%s = tile.swap %e by 16 : !x
%y = arith.addf %x, %s : !x)",
                                         32);
  const auto refused = [](tilecast_status status) {
    return status == TILECAST_OK ? "" : std::string(tilecast_last_error());
  };
  Gemm gemm(4, 64, 32);
  EXPECT_THAT(refused(gemm.set_epilogue(text, {})), HasSubstr("the epilogue takes 1 and 0"));
  EXPECT_THAT(refused(gemm.set_epilogue(nf4_like(), {})), HasSubstr("no epilogue"));
  EXPECT_THAT(refused(gemm.set_decoder(text)), HasSubstr("no decoder"));
  check(gemm.set_epilogue(text, {gemm.input(drawn(fp32, 3, 64, 1))}));
  EXPECT_THAT(refused(gemm.run()), HasSubstr("%each.data has shape [3, 64]"));
  check(gemm.set_epilogue(text, {gemm.result().buffer()}));
  EXPECT_THAT(refused(gemm.run()), HasSubstr("overlaps"));
  gemm.config.set_int(TILECAST_CONFIG_SWIGLU, 1);
  EXPECT_THAT(refused(gemm.run()),
              HasSubstr("config.swiglu is set, but the config has an epilogue"));
  EXPECT_TRUE(gemm.result().untouched());

  Gemm ragged(4, 48, 32);
  const Buffer each = ragged.input(drawn(fp32, 4, 48, 1));
  check(ragged.set_epilogue(text, {each}));
  EXPECT_THAT(refused(ragged.run()), HasSubstr("swaps columns within each 32"));
  EXPECT_THAT(refused(try_launch(Program(text), 4, 48, {each, each, each})),
              HasSubstr("only inside a GEMM"));
  check(tilecast_config_set_epilogue(ragged.config.handle(), nullptr, nullptr, 0, nullptr, 0));
  ragged.expect([&](int64_t i, int64_t j) { return ragged.sum(i, j); });
}

struct Decoding {
  Storage storage;
  int64_t rows;
  int64_t k;
  bool table;
};

/// Has no value for zeros, as there are past the end of k.
constexpr std::string_view by_division = R"(
%q = arith.divf %c, %s : !x
%y = arith.addf %q, %s : !x)";

TEST(GemmDecoder, DecodesEveryKindOfCodeAndScaleInBothLoops) {
  constexpr auto uint4 = TILECAST_DTYPE_UINT4;
  for (const auto& [storage, rows, k, table] : std::initializer_list<Decoding>{
           {{"ui4", uint4, "f32", fp32, 64}, 5, 512, true},
           {{"ui4", uint4, "bf16", bf16, 128}, 70, 1184, true},
           {{"ui4", uint4, "f8E4M3FN", TILECAST_DTYPE_E4M3, 64}, 9, 1312, true},
           {{"i4", TILECAST_DTYPE_INT4, "f16", TILECAST_DTYPE_FP16, 32}, 3, 96, false},
           {{"i8", TILECAST_DTYPE_UINT8, "f32", fp32, 16}, 33, 144, false},
           {{"i8", TILECAST_DTYPE_UINT8, "f8E4M3FN", TILECAST_DTYPE_E4M3, 128}, 2, 1280, false}}) {
    for (const auto loop : {TILECAST_MAIN_LOOP_HOPPER, TILECAST_MAIN_LOOP_PORTABLE}) {
      if (loop == TILECAST_MAIN_LOOP_HOPPER && !has_hopper_loop()) continue;
      SCOPED_TRACE(fmt::format("{} {} {} in {}", storage.codes, storage.scales, k, int{loop}));
      Gemm gemm(rows, 80, k);
      gemm.config.set_int(TILECAST_CONFIG_MAIN_LOOP, loop);
      gemm.encode(storage, [&](float code, float scale) {
        return table ? level(code) * scale : code / scale + scale;
      });
      check(gemm.set_decoder(decoder_text(storage, table ? by_table : by_division)));
      EXPECT_EQ(gemm_spec(gemm.activations, gemm.weights, gemm.output, nullptr, gemm.config)
                        .find("decoder-table=yes") != std::string::npos,
                table);
      gemm.expect([&](int64_t i, int64_t j) { return gemm.sum(i, j); });
    }
  }
}

TEST(GemmDecoder, GoesWithAnEpilogueThatExchangesBetweenWarps) {
  Gemm gemm(37, 256, 256);
  gemm.encode_like_nf4();
  check_rotary(gemm, 64, [] {});
}

TEST(GemmDecoder, WrongProgramsAndWeightsAreRefused) {
  EXPECT_THAT(refusal_of(decoder_text(nf4_storage, "%y = tile.swap %c by 1 : !x")),
              HasSubstr("cannot use tile.swap"));
  EXPECT_THAT(refusal_of(decoder_text({"ui4", {}, "f32", {}, 48}, by_table)),
              HasSubstr("blocks of 16, 32, 64 or 128"));
  Gemm gemm(4, 64, 256);
  check(gemm.set_decoder(nf4_like()));
  EXPECT_NE(gemm.run(), TILECAST_OK);
  EXPECT_THAT(tilecast_last_error(), HasSubstr("weights.data is BF16, but its view needs UINT4"));
  gemm.encode_like_nf4();
  gemm.weights.set_slot(TILECAST_SLOT_SCALE_INV, gemm.input(drawn(fp32, 64, 2, 1)));
  EXPECT_NE(gemm.run(), TILECAST_OK);
  EXPECT_THAT(tilecast_last_error(), HasSubstr("its view needs [64, 4]"));
  EXPECT_TRUE(gemm.result().untouched());
}

}  // namespace
}  // namespace tilecast::test::slots
