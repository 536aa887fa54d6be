// tilecast_tensor_plan_slot() against the reference's shapes, and tilecast_tensor_zero().
#include "tests/support/recipes.h"

namespace tilecast::test {
namespace {

TILECAST_SUITE_OF(PlanSlot, float_coded_recipes);

TEST_P(PlanSlot, GivesTheShapeOfTheReferenceScales) {
  Random random(5);
  Scheme scheme = GetParam();
  for (int draw = 0; draw < 100; ++draw) {
    scheme.layout = random.pick(per_tensor() ? layouts_of(mxfp8) : layouts());
    scheme.columnwise = random.pick({Columnwise::transposed, Columnwise::untransposed});
    scheme.group_size = random.between(1, 300);
    const int64_t unit = scheme.dtype == e2m1 ? 2 : 1;
    const std::vector shape{random.between(1, 3), unit * random.between(1, 90),
                            unit * random.between(1, 700)};
    const Result blank = reference::blank_result(shape[0] * shape[1], shape[2], scheme);
    Tensor tensor = make_tensor(scheme);
    tensor.set_data(nullptr, scheme.dtype, shape);
    SCOPED_TRACE((Case{.scheme = scheme, .shape = shape}));
    for (const auto& [slot, scales] :
         {std::pair{TILECAST_SLOT_SCALE_INV, &blank.rowwise.scale_inv},
          {TILECAST_SLOT_COLUMNWISE_SCALE_INV, &blank.columnwise.scale_inv}}) {
      const Buffer planned = tensor.plan_slot(slot);
      ASSERT_EQ(planned.dtype, scales->dtype);
      ASSERT_EQ(planned.rows(), scales->rows);
      ASSERT_EQ(planned.width(), scales->width);
    }
  }
}

TEST_P(PlanSlot, PlannedSlotsAreAccepted) {
  Case c = usual_case(GetParam());
  c.amax = 0;
  QuantizeJob job(c);
  job.output.set_planned_slot(TILECAST_SLOT_SCALE_INV, job.scale_inv.buffer().data);
  job.output.set_planned_slot(TILECAST_SLOT_AMAX, job.amax.buffer().data);
  if (c.scheme.scale) job.output.set_planned_slot(TILECAST_SLOT_SCALE, job.scale.buffer().data);
  EXPECT_TRUE(runs_exactly(job));
}

TEST(TensorZero, ClearsTheElementsAndTheAmaxOnly) {
  for (const tilecast_dtype dtype : {e2m1, e4m3, bf16, fp32}) {
    for (const Placement placement : {Placement{}, Placement{.offset = 1, .gap = 3}}) {
      Case c{.scheme = given_scaling, .shape = {3, 5, 46}, .amax = 9, .data_placement = placement};
      c.scheme.dtype = dtype;
      const QuantizeJob job(c);
      job.output.zero();
      EXPECT_TRUE(job.data.holds(Matrix::zeros(dtype, 15, 46))) << c;
      EXPECT_TRUE(job.amax.holds(Matrix::scalar(0))) << c;
      EXPECT_TRUE(job.scale.untouched() && job.scale_inv.untouched()) << c;
    }
  }
}

TEST(TensorZero, NeedsNeitherSlot) {
  const DeviceMatrix data = DeviceMatrix::output(bf16, 2, 7);
  make_tensor().set_slot(TILECAST_SLOT_DATA, data.buffer()).zero();
  EXPECT_TRUE(data.holds(Matrix::zeros(bf16, 2, 7)));

  const DeviceMatrix amax = DeviceMatrix::output(fp32, 1, 1);
  make_tensor().set_slot(TILECAST_SLOT_AMAX, amax.buffer()).zero();
  EXPECT_TRUE(amax.holds(Matrix::scalar(0)));
}

}  // namespace
}  // namespace tilecast::test
