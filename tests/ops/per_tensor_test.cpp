// What only per-tensor scaling has: a given scale, plain casts, and current scaling in steps.

#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

TEST(PerTensor, NoScaleMeansOne) {
  Case c = usual_case({});
  c.wide_dtype = fp32;
  for (const tilecast_dtype dtype : fp8_dtypes) {
    c.scheme.dtype = dtype;
    EXPECT_TRUE(quantizes_exactly(c));
  }
}

TEST(PerTensor, AnyScaleIsAppliedAsItIs) {
  Case c = usual_case(given_scaling);
  c.wide_dtype = fp32;
  for (const float scale : {1.0F, 64.0F, 1 / 3.0F, -2.5F, 0.0F, 1e-40F, 1e-30F, 3e38F, infinity}) {
    for (const Values values : {Values::mixed, Values::subnormal, Values::some_infinite}) {
      c.scheme.scale = scale;
      c.values = values;
      EXPECT_TRUE(quantizes_exactly(c));
    }
  }
}

TEST(PerTensor, DequantizesWithAnyScale) {
  Case c = usual_case(given_scaling);
  for (const tilecast_dtype wide_dtype : wide_dtypes) {
    for (const tilecast_dtype dtype : fp8_dtypes) {
      c.wide_dtype = wide_dtype;
      c.scheme.dtype = dtype;
      Quantized input = make_quantized(usual_rows, usual_width, c.scheme, 1);
      for (const float scale_inv : {1.0F, 1 / 3.0F, -2.5F, 0.0F, 1e-40F, 1e-7F, 3e38F, infinity}) {
        input.scale_inv = Matrix::scalar(scale_inv);
        EXPECT_TRUE(runs_exactly(DequantizeJob(c, input))) << "scale_inv " << scale_inv;
      }
    }
  }
}

TEST(PerTensor, WideOutputsAreCastWithoutScaling) {
  for (const auto& [from, to] : {std::pair{fp32, bf16}, {fp32, fp16}, {bf16, fp16}, {fp16, fp32}}) {
    Case c = usual_case(given_scaling);
    c.wide_dtype = from;
    c.scheme.dtype = to;
    c.amax = 0;
    for (const Values values : {Values::mixed, Values::subnormal, Values::some_infinite}) {
      c.values = values;
      EXPECT_TRUE(quantizes_exactly(c));
    }
  }
}

TEST(PerTensor, OneElementSlotsTakeAnyShape) {
  Case c = usual_case(given_scaling);
  c.amax = 0;
  for (const std::vector<int64_t>& shape : {std::vector<int64_t>{}, {1}, {1, 1, 1}}) {
    QuantizeJob job(c);
    job.output.set_slot(TILECAST_SLOT_SCALE_INV, job.scale_inv.buffer(shape));
    job.output.set_slot(TILECAST_SLOT_SCALE, job.scale.buffer(shape));
    job.output.set_slot(TILECAST_SLOT_AMAX, job.amax.buffer(shape));
    EXPECT_TRUE(runs_exactly(job));
  }
}

TEST(CurrentScaling, OverwritesAScaleThatIsSet) {
  Case c = usual_case(current_scaling);
  c.scheme.scale = 5;
  EXPECT_TRUE(quantizes_exactly(c));
}

TEST(CurrentScaling, ForgetsTheCallBefore) {
  Case c = usual_case(current_scaling);
  c.values = Values::largest;
  const QuantizeJob before(c);
  c.values = Values::ordinary;
  const QuantizeJob job(c);
  quantize(before.input, job.output, job.config);
  EXPECT_TRUE(runs_exactly(job));
}

TEST(CurrentScaling, ThreeStepsEqualOneCall) {
  Case c = usual_case(current_scaling);
  c.keeps_scale = true;
  c.amax = 3e38F;
  const QuantizeJob job(c);
  compute_amax(job.input, job.output);
  compute_scale(job.output);
  quantize(job.input, job.output);
  EXPECT_TRUE(job.matches_reference());
}

TEST(CurrentScaling, TheNoopFlagStopsEachStep) {
  Case c = usual_case(current_scaling);
  c.keeps_scale = true;
  c.amax = 7;
  for (const float flag : {1.0F, 0.0F}) {
    c.noop = flag;
    const QuantizeJob job(c);
    compute_amax(job.input, job.output, job.config);
    compute_scale(job.output, job.config);
    const float amax = reference::amax(job.values);
    const Matrix scale = Matrix::scalar(reference::current_scale(amax, c.scheme));
    EXPECT_TRUE(flag == 1 ? job.untouched() : job.amax.holds(Matrix::scalar(amax)));
    EXPECT_TRUE(flag == 1 ? job.scale.untouched() : job.scale.holds(scale));
  }
}

TEST(ComputeAmax, OverwritesATensorThatHasOnlyAnAmax) {
  using enum Values;
  for (const tilecast_dtype dtype : wide_dtypes) {
    for (const Values values : {mixed, zeros, subnormal, some_infinite, all_nan}) {
      const Matrix matrix = make_input(dtype, usual_rows, usual_width, current_scaling, values, 1);
      const DeviceMatrix data = DeviceMatrix::input(matrix, {.gap = 16});
      const DeviceMatrix amax = DeviceMatrix::output(Matrix::scalar(3e38F));
      compute_amax(make_tensor().set_slot(TILECAST_SLOT_DATA, data.buffer()),
                   make_tensor().set_slot(TILECAST_SLOT_AMAX, amax.buffer()));
      EXPECT_TRUE(amax.holds(Matrix::scalar(reference::amax(matrix)))) << name_of(dtype);
    }
  }
}

TEST(ComputeScale, FollowsTheAmaxAndWritesOnlyTheScale) {
  Case c{.scheme = current_scaling, .shape = {1, 16}, .keeps_scale = true};
  for (const tilecast_dtype dtype : fp8_dtypes) {
    for (const bool power_of_two : {false, true}) {
      for (const float epsilon : {0.0F, 1e-4F}) {
        for (const float amax :
             {0.0F, 1e-44F, 1e-35F, 0.3F, 448.0F, 3e38F, infinity, not_a_number}) {
          c.scheme = {.dtype = dtype, .power_of_two = power_of_two, .amax_epsilon = epsilon};
          c.amax = amax;
          const QuantizeJob job(c);
          compute_scale(job.output, job.config);
          const float scale = reference::current_scale(amax, c.scheme);
          EXPECT_TRUE(job.scale.holds(Matrix::scalar(scale))) << c;
          EXPECT_TRUE(job.amax.untouched() && job.scale_inv.untouched() && job.data.untouched());
        }
      }
    }
  }
}

}  // namespace
}  // namespace tilecast::test
