// INT4: its groups and scale dtypes, values worked out by hand, and what it refuses.
#include <algorithm>
#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "tests/support/edits.h"
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

/// One group, which starts with `values` and goes on with the last of them.
struct IntegerRoundTrip {
  IntegerRoundTrip(Scheme scheme, tilecast_dtype scale_dtype, const std::vector<float>& values) {
    scheme.integer_scales = scale_dtype;
    const Case c{.scheme = scheme, .wide_dtype = fp32, .shape = {1, 32}};
    Matrix input = Matrix::zeros(fp32, 1, 32);
    for (int64_t i = 0; i < 32; ++i) input.set(0, i, values[std::min(i, std::ssize(values) - 1)]);
    const QuantizeJob quantizer(c, input);
    EXPECT_TRUE(runs_exactly(quantizer));
    stored = {quantizer.data.read(), quantizer.scale_inv.read(), quantizer.zero_point.read()};
    const DequantizeJob dequantizer(c, stored);
    EXPECT_TRUE(runs_exactly(dequantizer));
    const Matrix output = dequantizer.wide.read();
    scale = stored.scale_inv.value(0, 0);
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      codes.push_back(stored.data.value(0, i));
      restored.push_back(output.value(0, i));
    }
  }

  Quantized stored;
  float scale = 0;
  std::vector<float> codes;
  std::vector<float> restored;
};

TEST(Int4Values, SymmetricCodesRoundToEvenAndSaturate) {
  const IntegerRoundTrip trip(symmetric_int4, bf16, {15, -15, 1, 3, -5, 5.5F});
  EXPECT_EQ(trip.scale, 2);
  EXPECT_EQ(trip.codes, (std::vector<float>{7, -8, 0, 2, -2, 3}));
  EXPECT_EQ(trip.stored.data.bytes()[0], 0x87);
  EXPECT_EQ(trip.restored, (std::vector<float>{14, -16, 0, 4, -4, 6}));
}

TEST(Int4Values, ZeroPointsSpanTheGroupAndZero) {
  const IntegerRoundTrip both(asymmetric_int4, fp16, {-6, 24, 0, 1});
  EXPECT_EQ(both.scale, 2);
  EXPECT_EQ(both.stored.zero_point.code(0, 0), 3);
  EXPECT_EQ(both.codes, (std::vector<float>{0, 15, 3, 4}));
  EXPECT_EQ(both.restored, (std::vector<float>{-6, 24, 0, 2}));
  for (const float sign : {1.0F, -1.0F}) {
    const std::vector values{30 * sign, 28 * sign};
    const IntegerRoundTrip one_side(asymmetric_int4, fp16, values);
    EXPECT_EQ(one_side.stored.zero_point.code(0, 0), sign > 0 ? 0 : 15);
    EXPECT_EQ(one_side.restored, values);
  }
}

TEST(Int4Values, CodesFollowTheScaleAsItIsStored) {
  // The scale 1.003 rounds to 1, and against the first, 6.51 would be nearer to 6.
  const IntegerRoundTrip trip(symmetric_int4, bf16, {7.5225F, 6.51F});
  EXPECT_EQ(trip.scale, 1);
  EXPECT_EQ(trip.codes[1], 7);
}

TILECAST_SUITE_OF(Int4, integer_recipes);

TEST_P(Int4, ScalesStayPositiveAndFiniteAndClipLittle) {
  const float largest = reference::largest(fp32);
  for (const tilecast_dtype dtype : wide_dtypes) {
    std::vector peaks{0.0F, 0x1p-149F, 11 * 0x1p-149F, 11 * 0x1p-133F, 1e-30F, 11 * 0x1p-24F};
    peaks.insert(peaks.end(), {1e-3F, 4e5F, 1e6F, largest});
    for (const float peak : peaks) {
      SCOPED_TRACE(testing::Message() << name_of(dtype) << " scales for " << peak);
      const IntegerRoundTrip trip(GetParam(), dtype, {peak, -peak, 0});
      EXPECT_TRUE(trip.scale > 0 && std::isfinite(trip.scale)) << trip.scale;
      EXPECT_EQ(trip.restored[2], 0);
      if (peak > 7.5 * reference::largest(dtype)) {
        EXPECT_EQ(trip.scale, reference::largest(dtype));
        EXPECT_GE(trip.restored[0], 7 * trip.scale);
        EXPECT_LE(trip.restored[1], -7 * trip.scale);
        continue;
      }
      // A subnormal FP32 has no fractions of a step.
      const double bound = std::max(0.63 * trip.scale, 0x1p-149);
      EXPECT_NEAR(trip.restored[0], peak, bound);
      EXPECT_NEAR(trip.restored[1], -peak, bound);
    }
  }
}

TEST_P(Int4, NanAndInfinitySpoilOnlyTheirGroup) {
  Case c = usual_case(GetParam());
  c.values = Values::ordinary;
  const Matrix clean = c.make_input();
  for (const float special : {not_a_number, infinity, -infinity}) {
    Matrix input = clean;
    input.set(2, 130, special);
    const QuantizeJob job(c, input);
    ASSERT_TRUE(runs_exactly(job));
    const DequantizeJob restored(c, job.expected.rowwise);
    check(restored.run());
    Matrix expected = reference::dequantize(reference::quantize(clean, c.scheme), c.scheme, bf16);
    for (int64_t column = 128; column < 256; ++column) expected.set(2, column, not_a_number);
    EXPECT_TRUE(restored.wide.holds(expected)) << special;
  }
}

TEST_P(Int4, EveryGroupSizeWithAShortLastGroup) {
  int turn = 0;
  for (const int64_t group : integer_groups) {
    Case c{.scheme = GetParam(), .shape = {2, 19, 2896}, .values = Values::hostile};
    c.scheme.group_size = group;
    c.scheme.integer_scales = wide_dtypes[turn++ % 3];
    EXPECT_TRUE(converts_exactly(c));
  }
}

TEST_P(Int4, RowsTooLongForRegistersAndLargeJobs) {
  const Scheme rows = with(GetParam(), &Scheme::group_size, 70'002);
  EXPECT_TRUE(converts_exactly({.scheme = rows, .shape = {7, 70'002}}));
  EXPECT_TRUE(converts_exactly({.scheme = GetParam(), .shape = large_shape(2880)}));
}

TEST(Int4Slots, ArePlannedInTheDtypeThatTheScalesHave) {
  QuantizeJob job(usual_case(with(asymmetric_int4, &Scheme::integer_scales, fp16)));
  EXPECT_EQ(job.output.plan_slot(TILECAST_SLOT_SCALE_INV).dtype, fp16);
  job.output.clear_slot(TILECAST_SLOT_SCALE_INV).clear_slot(TILECAST_SLOT_ZERO_POINT);
  EXPECT_EQ(job.output.plan_slot(TILECAST_SLOT_SCALE_INV).dtype, bf16);
  job.output.set_planned_slot(TILECAST_SLOT_SCALE_INV, job.scale_inv.buffer().data, fp16)
      .set_planned_slot(TILECAST_SLOT_ZERO_POINT, job.zero_point.buffer().data);
  EXPECT_TRUE(runs_exactly(job));

  tilecast_buffer needed{};
  EXPECT_TRUE(refused(
      tilecast_tensor_plan_slot(job.output.handle(), TILECAST_SLOT_COLUMNWISE_SCALE_INV, &needed),
      {"INT4", "no columnwise_scale_inv"}));
  EXPECT_TRUE(refused(
      tilecast_tensor_plan_slot(make_tensor(mxfp4).handle(), TILECAST_SLOT_ZERO_POINT, &needed),
      {"MXFP4", "no zero_point"}));
}

/// Spoils the quantized tensor of each of the two operations.
void expect_refused_after(const Scheme& scheme, const std::function<void(Tensor&)>& edit,
                          Words words) {
  const Case c{.scheme = scheme, .shape = {4, 256}};
  QuantizeJob quantizer(c);
  edit(quantizer.output);
  EXPECT_TRUE(refuses(quantizer, words));
  DequantizeJob dequantizer(c);
  edit(dequantizer.input);
  EXPECT_TRUE(refuses(dequantizer, words));
}

auto setting_attribute(tilecast_tensor_attribute attribute, int64_t value) {
  return [=](Tensor& tensor) { tensor.set_attribute(attribute, value); };
}

auto editing_slot(tilecast_slot slot, const BufferEdit& edit) {
  return [=](Tensor& tensor) { edit_slot(tensor, slot, edit); };
}

TEST(Int4Refusals, ZeroPointsThatAreMissingMisshapenOrNotWanted) {
  constexpr tilecast_slot slot = TILECAST_SLOT_ZERO_POINT;
  expect_refused_after(asymmetric_int4, [](Tensor& tensor) { tensor.clear_slot(slot); },
                       {"zero_point is not set", "UINT4"});
  expect_refused_after(asymmetric_int4, editing_slot(slot, [](Buffer& b) { b.shape[1] = 1; }),
                       {"zero_point has shape [4, 1]", "[4, 2]"});
  expect_refused_after(asymmetric_int4, editing_slot(slot, [](Buffer& b) { b.dtype = uint4; }),
                       {"zero_point is UINT4", "UINT8"});
  const DeviceMatrix spare = DeviceMatrix::output(TILECAST_DTYPE_UINT8, 4, 2);
  const auto add = [&](Tensor& tensor) { tensor.set_slot(slot, spare.buffer()); };
  expect_refused_after(symmetric_int4, add, {"zero_point is set", "INT4 codes have none"});
  expect_refused_after(per_group, add, {"zero_point is set", "per-group"});
}

TEST(Int4Refusals, OtherGroupsLayoutsDtypesAndDirections) {
  for (const int64_t size : {16, 96, 255}) {
    expect_refused_after(symmetric_int4, setting_attribute(TILECAST_TENSOR_GROUP_SIZE, size),
                         {"group size", "32, 64, 128, or at least the width, 256"});
  }
  expect_refused_after(symmetric_int4,
                       setting_attribute(TILECAST_TENSOR_SCALE_LAYOUT, TILECAST_SCALES_PADDED),
                       {"padded", "row-major"});
  expect_refused_after(symmetric_int4,
                       editing_slot(TILECAST_SLOT_SCALE_INV, [](Buffer& b) { b.dtype = e4m3; }),
                       {"scale_inv is E4M3", "BF16, FP16 or FP32"});
  expect_refused_after(symmetric_int4,
                       editing_slot(TILECAST_SLOT_DATA, [](Buffer& b) { b.dtype = e2m1; }),
                       {"E2M1", "INT4 or UINT4"});
  const Scheme both = with(symmetric_int4, &Scheme::columnwise, Columnwise::transposed);
  expect_refused_after(with(both, &Scheme::rowwise, false), [](Tensor&) {}, {"only rowwise"});
  EXPECT_TRUE(refuses(QuantizeJob({.scheme = both, .shape = {4, 64}}), {"only rowwise"}));
  EXPECT_TRUE(refuses(QuantizeJob({.scheme = symmetric_int4, .shape = {4, 45}}), {"INT4", "even"}));

  const QuantizeJob job(usual_case(symmetric_int4));
  EXPECT_TRUE(refused(tilecast_convert_scales(job.output.handle(), job.output.handle(), nullptr),
                      {"INT4", "always row-major"}));
}

TEST(Int4Refusals, OptionsOfOtherRecipes) {
  for (const auto& [option, name] : {std::pair{&Scheme::stochastic, "stochastic_rounding"},
                                     {&Scheme::power_of_two, "power_of_two_scales"},
                                     {&Scheme::hides_nan, "hide_nan"},
                                     {&Scheme::hadamard, "hadamard"}}) {
    const Case c{.scheme = with(symmetric_int4, option, true), .shape = {16, 64}};
    EXPECT_TRUE(refuses(QuantizeJob(c), {name, "INT4"}));
  }
}

TEST(Int4Refusals, AListWithScalesOfTwoDtypes) {
  const QuantizeJob first(usual_case(symmetric_int4));
  const QuantizeJob second(usual_case(with(symmetric_int4, &Scheme::integer_scales, fp16)));
  const TensorList inputs{first.input.handle(), second.input.handle()};
  const TensorList outputs{first.output.handle(), second.output.handle()};
  EXPECT_TRUE(refused(tilecast_quantize_list(inputs.data(), outputs.data(), 2, nullptr, nullptr),
                      {"member 1", "scale dtype"}));
}

TEST(RepackedTensor, IsRefusedWhereItWouldBeMisread) {
  for (const auto order : {TILECAST_ORDER_FOR_16_BITS, TILECAST_ORDER_FOR_FP8}) {
    const auto mark = setting_attribute(TILECAST_TENSOR_WEIGHT_ORDER, order);
    for (const Scheme& scheme : {symmetric_int4, mxfp4, per_row}) {
      expect_refused_after(scheme, mark, {"is repacked", "tilecast_repack"});
    }
    QuantizeJob job(usual_case(mxfp4));
    mark(job.output);
    const tilecast_tensor plain = job.input.handle();
    const tilecast_tensor repacked = job.output.handle();
    EXPECT_TRUE(refused(tilecast_dequantize_list(&repacked, &plain, 1, nullptr), {"repacked"}));
    EXPECT_TRUE(refused(tilecast_transpose(repacked, plain, nullptr, nullptr), {"repacked"}));
    EXPECT_TRUE(refused(tilecast_convert_scales(repacked, plain, nullptr), {"repacked"}));
    EXPECT_TRUE(refused(tilecast_gemm(repacked, repacked, plain, nullptr, nullptr),
                        {"activations is repacked"}));
  }
}

TEST(Int4Specs, NameTheGroupAndTheScalesDtype) {
  const auto canonical = [](const std::string& line) { return emit(line, TILECAST_STAGE_SPEC); };
  for (const auto& [line, part] :
       {std::pair{"quantize recipe=int4 width=256",
                  "out=int4 width=256 group=128 scale-dtype=bf16"},
        {"quantize recipe=int4 out=uint4 width=256 group=4096", "out=uint4 width=256 group=0"},
        {"dequantize recipe=int4 width=256 group=0 scale-dtype=fp16",
         "group=0 scale-dtype=fp16"}}) {
    const std::string text = canonical(line);
    EXPECT_NE(text.find(part), std::string::npos) << text;
    EXPECT_EQ(canonical(text), text);
  }
  for (const std::string field : {"group=96", "scale-dtype=e4m3", "scales=padded", "out=e2m1",
                                  "columnwise=transposed", "pow2=yes", "stochastic=yes"}) {
    EXPECT_THROW(canonical("quantize recipe=int4 width=256 " + field), Error) << field;
  }
}

}  // namespace
}  // namespace tilecast::test
